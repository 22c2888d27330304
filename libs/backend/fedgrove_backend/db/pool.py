"""The pool of connections to PostgreSQL."""

import json
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import asyncpg
from pydantic import BaseModel

from fedgrove_backend.settings import Settings
from fedgrove_schema.problems import NotFound

type Connection = asyncpg.pool.PoolConnectionProxy[Any] | asyncpg.Connection[Any]
type Pool = asyncpg.Pool[Any]
#: A pool will do for a single statement, which needs no transaction.
type Queryable = Pool | Connection

#: Raised when PostgreSQL is down, starting, stopping, failing over, full or too slow.
DATABASE_OUTAGES = (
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

_TIMEOUT_S = 20


@asynccontextmanager
async def open_pool(settings: Settings) -> AsyncIterator[Pool]:
    pool = await asyncpg.create_pool(
        settings.database_url.get_secret_value(),
        ssl=tls_context(settings),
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


def tls_context(settings: Settings) -> ssl.SSLContext | None:
    """Return a context that verifies certificates, or None to let the URL's `sslmode` decide.

    Every `sslmode` other than `verify-ca` and `verify-full` accepts any certificate.
    """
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
    """Skip asyncpg's reset, which costs a round trip. No query leaves state on a session."""


async def one_row(database: Queryable, query: str, *arguments: object) -> Any:
    """Fetch a row that can be missing only if its tree, branch or leaf was just deleted."""
    row = await database.fetchrow(query, *arguments)
    if row is None:
        raise NotFound("It no longer exists; check its id.")
    return row
