"""The admin's key that `migrate` installs from a setting."""

import asyncio
import uuid
from urllib.parse import urlsplit

import asyncpg
import pytest

from fedgrove_backend import bootstrap
from fedgrove_backend.auth.tokens import token_hash
from fedgrove_backend.settings import Settings
from tests.support.servers import sql


@pytest.fixture
def database(stack):
    """Migrate an empty database with a key, run a statement, and return the keys that work."""
    name = f"first_admin_{uuid.uuid4().hex}"
    given = {k.removeprefix("FEDGROVE_").lower(): v for k, v in stack.running.settings.items()}
    given["database_url"] = urlsplit(given["database_url"])._replace(path=f"/{name}").geturl()
    given["storage_bucket"] = name.replace("_", "-")

    async def migrate(key, then):
        await bootstrap.prepare(Settings(**given, admin_api_key=key))
        connection = await asyncpg.connect(given["database_url"])
        await connection.execute(then)
        rows = await connection.fetch("SELECT key_hash FROM api_keys WHERE operator_id IS NOT NULL")
        await connection.close()
        return [row[0] for row in rows]

    sql(stack, f"CREATE DATABASE {name}")
    yield lambda key, then="SELECT": asyncio.run(migrate(key, then))
    sql(stack, f"DROP DATABASE {name} WITH (FORCE)")


def test_a_new_key_replaces_the_last_and_a_revoked_one_never_returns(database):
    first, second, third = "1" * 32, "2" * 32, "3" * 32
    assert database(None) == []
    assert database(first) == database(first) == [token_hash(first)]
    assert database(second) == database(first) == [token_hash(second)]
    assert database(second, then="DELETE FROM operators") == database(second) == []
    assert database(third) == [token_hash(third)]
