"""Reads a branch's leaves."""

from uuid import UUID

from fedgrove_api.paging import newest_first
from fedgrove_backend.db.pool import Queryable
from fedgrove_backend.federation.open_lane import IS_PRESENT
from fedgrove_schema.operator_api import Leaf

# A leaf counts as connected for 40 s after it was last seen. One that waits makes a request every
# 25 s, and the notifier records one with a socket every 15 s.
_SELECT = f"""
    SELECT id, name, created_at, last_seen_at, rounds_missed, token_hash IS NULL AS revoked,
        token_change AS token_version,
        (token_hash IS NOT NULL AND coalesce(last_seen_at, '-infinity') <= rotated_at) IS TRUE
            AS awaits_new_file,
        (token_hash IS NOT NULL AND last_seen_at > greatest(now() - interval '40 s', rotated_at))
            IS TRUE AS connected,
        id IN (
            SELECT leaf_id FROM uploads WHERE status = 'held' AND expires_at > now()
            AND {IS_PRESENT}
            AND lane_id = (SELECT id FROM lanes WHERE branch_id = $1 AND status = 'open')
        ) AS uploaded
    FROM leaves WHERE branch_id = $1 AND NOT deleted
"""


async def page_of_leaves(
    database: Queryable, branch_id: UUID, limit: int, before: UUID | None
) -> list[Leaf]:
    rows = await newest_first(database, "leaves", _SELECT, branch_id, limit, before)
    return [Leaf(**row) for row in rows]


async def all_leaves(database: Queryable, branch_id: UUID) -> list[Leaf]:
    """Return every leaf that has not been deleted, oldest first."""
    rows = await database.fetch(f"{_SELECT} ORDER BY created_at, id", branch_id)
    return [Leaf(**row) for row in rows]
