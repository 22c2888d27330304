"""Deletes objects that no row refers to: superseded state, and whatever a crash left behind."""

from itertools import islice
from uuid import UUID

from fedgrove_backend.backend import Backend
from fedgrove_backend.db.pool import Pool
from fedgrove_backend.storage import ownership
from fedgrove_sweeper.expiry import BATCH, delete_objects


async def scan(backend: Backend) -> None:
    """Condemn the objects without a row. One that is about to get its row has the grace period."""
    await ownership.require_own(backend)
    listing = backend.store.object_ids()
    while page := await backend.store.run(lambda: list(islice(listing, 1000))):
        await backend.pool.execute(
            """
            INSERT INTO garbage SELECT id, due
            FROM unnest($1::uuid[]) AS id, (SELECT now() + $2 * interval '1 s' AS due) AS grace
            -- A conflict locks its row even to leave it as it is, which could deadlock a deletion.
            WHERE NOT EXISTS (SELECT FROM garbage WHERE object_id = id AND delete_at <= due)
            ON CONFLICT (object_id) DO UPDATE SET delete_at = excluded.delete_at
            WHERE excluded.delete_at < garbage.delete_at
            """,
            await _unreferenced(backend.pool, page),
            backend.settings.orphan_grace_s,
        )
    await backend.store.run(backend.store.abandon_idle_parts, backend.settings.orphan_grace_s)


async def delete_garbage(backend: Backend) -> None:
    query = "SELECT object_id FROM garbage WHERE delete_at <= now() LIMIT $1"
    while due := [row[0] for row in await backend.pool.fetch(query, BATCH)]:
        await delete_objects(backend, "unreferenced", await _unreferenced(backend.pool, due))
        await backend.pool.execute("DELETE FROM garbage WHERE object_id = ANY($1)", due)


async def _unreferenced(pool: Pool, object_ids: list[UUID]) -> list[UUID]:
    rows = await pool.fetch(
        """
        SELECT object_id FROM unnest($1::uuid[]) AS object_id
        WHERE NOT EXISTS (SELECT FROM uploads WHERE id = object_id AND stored)
        AND NOT EXISTS (
            SELECT FROM lanes WHERE result IS NOT NULL AND result ->> 'id' = object_id::text
        )
        AND object_id NOT IN (
            SELECT (jsonb_path_query(run_state, 'strict $.**.id', silent => true) #>> '{}')::uuid
            FROM branches
        )
        ORDER BY object_id
        """,
        object_ids,
    )
    return [row[0] for row in rows]
