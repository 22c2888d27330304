"""Deletes what has expired. An object goes first and its row is marked after, so none is leaked."""

from uuid import UUID

from fedgrove_backend.backend import Backend
from fedgrove_backend.db.pool import BACKUP_LOCK
from fedgrove_backend.federation.receipts import CATCH_UP_S
from fedgrove_backend.telemetry import metrics
from fedgrove_schema.problems import Unavailable

BATCH = 500
#: How long a listener can be away and still be told all that it missed.
_KEEP_EVENTS_S = 24 * 3600


async def delete_uploads(backend: Backend) -> None:
    """Delete each upload as soon as no lane needs it: a site's values are kept no longer."""
    while rows := await backend.pool.fetch(
        """
        SELECT u.id FROM uploads u JOIN lanes ON lanes.id = u.lane_id
        WHERE stored AND NOT (u.status = 'held' AND lanes.status IN ('open', 'pending'))
        LIMIT $1
        """,
        BATCH,
    ):
        await delete_objects(backend, "upload", [row[0] for row in rows])
        # It waits for no lock, so it cannot deadlock. A row that it skips gets the next turn.
        await backend.pool.execute(
            """
            UPDATE uploads SET stored = false WHERE id IN (
                SELECT id FROM uploads WHERE id = ANY($1) FOR NO KEY UPDATE SKIP LOCKED
            )
            """,
            [row[0] for row in rows],
        )
        if len(rows) < BATCH:
            return


async def delete_results(backend: Backend) -> None:
    """Delete expired results once the last link to them has run out."""
    while rows := await backend.pool.fetch(
        """
        SELECT id, (result ->> 'id')::uuid FROM lanes
        -- The margin covers a link that is being handed out just as the result expires.
        WHERE result IS NOT NULL AND expires_at <= now() - interval '2 seconds'
        AND NOT EXISTS (SELECT FROM receipts WHERE lane_id = lanes.id AND link_until > now())
        LIMIT $1
        """,
        BATCH,
    ):
        await delete_objects(backend, "result", [row[1] for row in rows])
        await backend.pool.execute(
            "UPDATE lanes SET result = NULL WHERE id = ANY($1)", [row[0] for row in rows]
        )


async def delete_objects(backend: Backend, kind: str, object_ids: list[UUID]) -> None:
    # They were chosen before this check, so a backup that begins after it has no need of them.
    if not await backend.pool.fetchval("SELECT pg_try_advisory_xact_lock_shared($1)", BACKUP_LOCK):
        raise Unavailable("A backup is being taken, and nothing is deleted until it is done.")
    await backend.store.run(backend.store.delete, *object_ids)
    metrics.swept.add(len(object_ids), {"kind": kind})


async def trim_records(backend: Backend) -> None:
    pool = backend.pool
    await pool.execute("DELETE FROM tickets WHERE expires_at <= now()")
    await pool.execute(
        "DELETE FROM receipts WHERE at < now() - $1 * interval '1 s' AND link_until < now()",
        CATCH_UP_S,
    )
    await pool.execute(
        "DELETE FROM events WHERE published AND created_at < now() - $1 * interval '1 s'",
        _KEEP_EVENTS_S,
    )
