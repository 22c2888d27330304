"""Prepares the servers for the services: the schema, the bucket and the first admin."""

import tenacity

from fedgrove_backend.auth.tokens import token_hash
from fedgrove_backend.backend import Backend, connect
from fedgrove_backend.db.migrate import migrate
from fedgrove_backend.failures import Outage
from fedgrove_backend.federation import audit, objects
from fedgrove_backend.settings import Settings
from fedgrove_backend.storage import ownership


@tenacity.retry(
    retry=tenacity.retry_if_exception_type(Outage),
    stop=tenacity.stop_after_attempt(5),
    wait=tenacity.wait_fixed(0.5),
    reraise=True,
)
async def prepare(settings: Settings) -> None:
    """This is safe to run again, and from several replicas at once."""
    await migrate(settings)
    async with connect(settings) as backend:
        live = [] if settings.storage_start_empty else await objects.live(backend.pool)
        await ownership.claim(backend.store, backend.pool, {stored.id for stored in live})
        if settings.admin_api_key:
            await _install_key(backend, token_hash(settings.admin_api_key.get_secret_value()))


async def _install_key(backend: Backend, key_hash: bytes) -> None:
    """Install the admin's key in place of the last one. A revoked key stays revoked."""
    async with backend.outbox.transaction() as transaction:
        sql = transaction.sql
        await sql.execute("LOCK api_keys IN SHARE ROW EXCLUSIVE MODE")
        if await sql.fetchval("SELECT true FROM api_keys WHERE key_hash = $1", key_hash):
            return
        await sql.execute("UPDATE api_keys SET operator_id = NULL WHERE is_installed")
        await sql.execute(
            """
            WITH admin AS (
                INSERT INTO operators (name, login, is_admin) VALUES ('admin', 'admin', true)
                ON CONFLICT (login) DO UPDATE SET is_admin = true, admin_by_group = false
                RETURNING id
            )
            INSERT INTO api_keys (operator_id, key_hash, is_installed)
            SELECT id, $1, true FROM admin
            """,
            key_hash,
        )
        await audit.record(transaction, None, "key.installed", account="admin")
