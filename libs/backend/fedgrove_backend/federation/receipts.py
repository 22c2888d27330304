"""Records which results have reached which leaves, so that none is announced twice."""

from collections.abc import Collection, Iterable
from uuid import UUID

from fedgrove_backend.db.pool import Queryable

#: A leaf that connects is told of a result that it missed if the result is younger than this.
CATCH_UP_S = 15 * 60


async def record(
    database: Queryable, reached: Iterable[tuple[UUID, UUID]], keep_result_s: float = 0
) -> None:
    """Record (lane, leaf) pairs. The lanes' results stay in the store for `keep_result_s`."""
    if pairs := sorted(set(reached)):  # Sorting keeps concurrent writers from deadlocking.
        await database.execute(
            """
            INSERT INTO receipts (lane_id, leaf_id, link_until)
            SELECT *, now() + $3 * interval '1 s' FROM unnest($1::uuid[], $2::uuid[])
            ON CONFLICT (lane_id, leaf_id) DO UPDATE
            SET at = excluded.at, link_until = greatest(receipts.link_until, excluded.link_until)
            """,
            *zip(*pairs, strict=True),
            keep_result_s,
        )


async def record_fetch(
    database: Queryable, lane_id: UUID, leaf_id: UUID, keep_result_s: float
) -> None:
    """Record that a leaf asked for a result. Unless it says otherwise, its uploads follow that."""
    await record(database, [(lane_id, leaf_id)], keep_result_s)
    await database.execute(
        """
        UPDATE leaves SET fetched_at = clock_timestamp(),
            fetched_lane = greatest(fetched_lane, (SELECT number FROM lanes WHERE id = $1))
        WHERE id = $2
        """,
        *(lane_id, leaf_id),
    )


async def record_told(database: Queryable, reached: Collection[tuple[UUID, UUID]]) -> None:
    """Record (lane, leaf) pairs for results that were announced over a socket, and arrived."""
    if not reached:
        return
    await record(database, reached)
    await database.execute(
        """
        UPDATE leaves SET told_lane = greatest(told_lane, number) FROM (
            SELECT leaf_id, max(number) AS number
            FROM unnest($1::uuid[], $2::uuid[]) AS told (id, leaf_id) JOIN lanes USING (id)
            GROUP BY leaf_id
        ) AS newest
        -- Waiting for a lock could deadlock with a round's commit.
        WHERE id = leaf_id
        AND id IN (SELECT id FROM leaves WHERE id = ANY($2) FOR NO KEY UPDATE SKIP LOCKED)
        """,
        *zip(*reached, strict=True),
    )
