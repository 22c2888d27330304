"""Connections to PostgreSQL, and its schema."""

import json
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import asyncpg
from pydantic import BaseModel
lazy from pogo_core.util.migrate import apply  # Slow to import, and the services never need it.

from fedgrove_backend.settings import Settings
from fedgrove_schema.problems import NotFound

type Connection = asyncpg.pool.PoolConnectionProxy[Any] | asyncpg.Connection[Any]
type Pool = asyncpg.Pool[Any]
#: For a single statement, which needs no transaction.
type Queryable = Pool | Connection

#: Raised when PostgreSQL is down, starting, stopping, failing over, full or too slow.
OUTAGES = (
    OSError,
    asyncpg.PostgresConnectionError,
    asyncpg.OperatorInterventionError,
    asyncpg.InsufficientResourcesError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,  # A connection that broke in the middle of a message.
    asyncpg.IdleInTransactionSessionTimeoutError,
    asyncpg.ReadOnlySQLTransactionError,
    asyncpg.TransactionRollbackError,
    asyncpg.PostgresSystemError,
)

#: A backup holds this advisory lock, and meanwhile no object is deleted.
BACKUP_LOCK = 0x66656468

_MIGRATIONS = Path(__file__).with_name("migrations")
_MIGRATION_LOCK = 0x66656467
_TIMEOUT_S = 20


class Mismatch(Exception):
    """The database does not go with this code, or with the bucket."""


@asynccontextmanager
async def connect(settings: Settings) -> AsyncIterator[Pool]:
    pool = await asyncpg.create_pool(
        settings.database_url.get_secret_value(),
        ssl=_tls(settings),
        min_size=0,
        max_size=settings.database_connections,
        timeout=5,
        command_timeout=_TIMEOUT_S,
        init=_use_json,
        reset=_keep_session,
        # A frozen process must not hold a branch's lock for ever.
        server_settings={"idle_in_transaction_session_timeout": "10s", "jit": "off"},
    )
    try:
        yield pool
    finally:
        pool.terminate()


def _tls(settings: Settings) -> ssl.SSLContext | None:
    """None leaves it to the URL, where any `sslmode` but `verify-*` accepts any certificate."""
    url = settings.database_url.get_secret_value()
    has_its_own = "sslmode=verify-" in url and "sslrootcert=" in url
    return ssl.create_default_context() if settings.require_tls and not has_its_own else None


async def _use_json(connection: Connection) -> None:
    for name in ("json", "jsonb"):
        await connection.set_type_codec(
            name, schema="pg_catalog", encoder=_encode, decoder=json.loads
        )


def _encode(value: object) -> str:
    if isinstance(value, BaseModel):
        return value.model_dump_json()
    return json.dumps(value, default=str)


async def _keep_session(_: Connection) -> None:
    """Skip asyncpg's reset, a round trip per use: nothing here leaves state on a session."""


async def one_row(database: Queryable, query: str, *arguments: object) -> Any:
    """Fetch a row that is there unless its tree, branch or leaf has just been deleted."""
    row = await database.fetchrow(query, *arguments)
    if row is None:
        raise NotFound("It no longer exists; check its id.")
    return row


async def migrate(settings: Settings) -> None:
    """Bring the schema up to date. Replicas may race to do it."""

    url = settings.database_url.get_secret_value()
    connection = await asyncpg.connect(url, ssl=_tls(settings), timeout=5)
    try:
        await connection.execute("SELECT pg_advisory_lock($1)", _MIGRATION_LOCK)
        await _pending_migrations(connection)
        await apply(connection, _MIGRATIONS, schema_name="public")
    finally:
        await connection.close()


async def check_schema(database: Queryable) -> None:
    if await _pending_migrations(database):
        raise Mismatch("The database's schema is out of date; run `fedgrove migrate`.")


async def _pending_migrations(database: Queryable) -> set[str]:
    known = {path.stem for path in _MIGRATIONS.glob("*.sql")}
    if not await database.fetchval("SELECT to_regclass('_pogo_migration')"):
        return known
    applied = {row[0] for row in await database.fetch("SELECT migration_id FROM _pogo_migration")}
    if newer := applied - known:
        raise Mismatch(
            f"The database was migrated by a newer Fedgrove ({max(newer)}); upgrade this one."
        )
    return known - applied
