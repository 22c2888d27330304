"""Deletes the objects and the rows that are no longer needed."""

from uuid import UUID

from fedgrove_backend.backend import Backend
from fedgrove_backend.federation import objects
from fedgrove_backend.federation.receipts import CATCH_UP_S
from fedgrove_backend.telemetry import metrics
from fedgrove_schema.problems import Unavailable

BATCH = 500
#: How long a listener can be away and still be told all that it missed.
_KEEP_EVENTS_S = 24 * 3600


async def delete_expired(backend: Backend) -> None:
    """Delete each upload as soon as no lane needs it, and each result once it has expired.

    An object is deleted before its row is updated, so a crash in between leaves no object behind.
    """
    while batch := await objects.expired(backend.pool, BATCH):
        for kind, object_ids in batch.items():
            await delete_objects(backend, kind, object_ids)
        await objects.forget(backend.pool, batch)
        if sum(map(len, batch.values())) < BATCH:
            return


async def delete_objects(backend: Backend, kind: str, object_ids: list[UUID]) -> None:
    # The objects were chosen before this check, so a backup that begins later does not need them.
    query = "SELECT pg_try_advisory_xact_lock_shared($1)"
    if not await backend.pool.fetchval(query, objects.BACKUP_LOCK):
        raise Unavailable("A backup is being taken, and nothing is deleted until it is done.")
    await backend.store.run(backend.store.delete, *object_ids)
    metrics.swept.add(len(object_ids), {"kind": kind})


async def trim_records(backend: Backend) -> None:
    pool = backend.pool
    await pool.execute("DELETE FROM tickets WHERE expires_at <= now()")
    await pool.execute("DELETE FROM withdrawals WHERE at < now() - interval '1 day'")
    await pool.execute(
        "DELETE FROM receipts WHERE at < now() - $1 * interval '1 s' AND link_until < now()",
        CATCH_UP_S,
    )
    await pool.execute(
        "DELETE FROM events WHERE published AND created_at < now() - $1 * interval '1 s'",
        _KEEP_EVENTS_S,
    )
