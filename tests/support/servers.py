"""Looks behind the API, at a stack's database and bucket."""

import asyncio
from urllib.parse import urlsplit

import asyncpg
from minio import Minio

BUCKET = "fedgrove"


def sql(stack, query, *arguments):
    async def fetch():
        connection = await asyncpg.connect(stack.running.settings["FEDGROVE_DATABASE_URL"])
        try:
            return await connection.fetch(query, *arguments)
        finally:
            await connection.close()

    return asyncio.run(fetch())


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
    return {item.object_name for item in s3(stack).list_objects(BUCKET, recursive=True)}


def local_copy(stack, object_id):
    """Where one service leaves another a copy of an object."""
    return stack.folder.path / "spools" / str(object_id)
