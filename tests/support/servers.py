"""Looks behind the API, at a stack's database, bucket and processes."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from urllib.parse import urlsplit

import asyncpg
import psutil
from minio import Minio

from fedgrove_backend.settings import Settings
from fedgrove_local.processes import Process

BUCKET = "fedgrove"
#: What `sql` raises while the database is away.
AWAY = (OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)


def sql(stack, query, *arguments):
    return sql_at(stack.running.settings["FEDGROVE_DATABASE_URL"], query, *arguments)


def sql_at(url, query, *arguments):
    async def fetch():
        connection = await asyncpg.connect(url, statement_cache_size=0)
        try:
            return await connection.fetch(query, *arguments)
        finally:
            await connection.close()

    with ThreadPoolExecutor(1) as thread:  # A browser's driver may hold this thread's event loop.
        return thread.submit(asyncio.run, fetch()).result()


def execute(stack, script):
    execute_at(stack.running.settings["FEDGROVE_DATABASE_URL"], script)


def execute_at(url, script):
    async def run():
        connection = await asyncpg.connect(url)
        await connection.execute(script)
        await connection.close()

    asyncio.run(run())


def settings_of(stack):
    given = stack.running.settings.items()
    return Settings(**{name.removeprefix("FEDGROVE_").lower(): value for name, value in given})


def s3(stack):
    settings = stack.running.settings
    url = urlsplit(settings["FEDGROVE_STORAGE_URL"])
    return Minio(
        url.netloc,
        access_key=settings["FEDGROVE_STORAGE_ACCESS_KEY"],
        secret_key=settings["FEDGROVE_STORAGE_SECRET_KEY"],
        secure=url.scheme == "https",
    )


def objects(stack):
    listed = s3(stack).list_objects(BUCKET, recursive=True)
    return {item.object_name for item in listed} - {"fedgrove-probe"}


def descendants(stack):
    found = []
    for child in psutil.Process(stack.running.supervisor.pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):  # PostgreSQL's children come and go.
            found.append(Process.of(child.pid))
    return found


def local_copy(stack, object_id):
    """Where one service leaves another a copy of an object."""
    return stack.folder.path / "spools" / str(object_id)
