"""Records which results have reached which leaves, so that none is announced twice."""

from collections.abc import Iterable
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
