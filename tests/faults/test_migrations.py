"""Replicas may race to migrate, and older code refuses a newer schema."""

import uuid
from pathlib import Path

import pytest

import fedgrove_backend
from tests.support.command import Command
from tests.support.federation import in_parallel
from tests.support.servers import sql

MIGRATIONS = sorted(p.stem for p in Path(fedgrove_backend.__file__).parent.glob("migrations/*.sql"))


class EmptyDatabase:
    def __init__(self, stack, folder):
        name = f"test{uuid.uuid4().hex}"
        sql(stack, f"CREATE DATABASE {name}")
        settings = stack.running.settings
        url = settings["FEDGROVE_DATABASE_URL"].replace("/postgres?", f"/{name}?")
        self.settings = settings | {
            "FEDGROVE_DATABASE_URL": url,
            "FEDGROVE_STORAGE_BUCKET": name,
            "FEDGROVE_ADMIN_API_KEY": uuid.uuid4().hex,
            "FEDGROVE_PORT": "0",
        }
        self.cli, self.running = Command(folder, **self.settings), self


@pytest.fixture
def database(stack, tmp_path):
    return EmptyDatabase(stack, tmp_path)


def test_racing_replicas_apply_each_migration_once(database):
    in_parallel(database.cli, ["migrate"] * 3)
    applied = sql(database, "SELECT migration_id FROM _pogo_migration ORDER BY 1")
    assert [row[0] for row in applied] == MIGRATIONS
    assert sql(database, "SELECT count(*) FROM operators")[0][0] == 1


def test_a_service_refuses_a_schema_that_is_older_or_newer(database):
    assert "run `fedgrove migrate`" in database.cli.error("serve", "expiry-sweeper")
    database.cli("migrate")
    sql(
        database,
        "UPDATE _pogo_migration SET migration_id = '9999_future' WHERE migration_id = $1",
        MIGRATIONS[-1],
    )
    for command in (["migrate"], ["serve", "api"]):
        assert "newer Fedgrove (9999_future)" in database.cli.error(*command)
