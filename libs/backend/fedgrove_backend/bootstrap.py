"""Prepares the servers for the services: the schema, the bucket and the first operator."""

from fedgrove_backend import database
from fedgrove_backend.backend import connect
from fedgrove_backend.settings import Settings
from fedgrove_backend.tokens import token_hash


async def prepare(settings: Settings) -> None:
    """Safe to run again, and from several replicas at once."""
    await database.migrate(settings)
    async with connect(settings) as backend:
        await backend.store.run(backend.store.ensure_bucket)
        if settings.admin_api_key:
            await backend.pool.execute(
                """
                WITH admin AS (
                    INSERT INTO operators (name) VALUES ('admin')
                    ON CONFLICT (name) DO UPDATE SET name = excluded.name RETURNING id
                )
                INSERT INTO api_keys (operator_id, key_hash) SELECT id, $1 FROM admin
                ON CONFLICT DO NOTHING
                """,
                token_hash(settings.admin_api_key.get_secret_value()),
            )
