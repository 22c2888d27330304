"""Measures the work that is waiting, and how long it has waited."""

from typing import NamedTuple

from fedgrove_backend.db.pool import Queryable, one_row


class Backlog(NamedTuple):
    pending_lanes: int
    oldest_pending_s: float
    unpublished_events: int
    oldest_unpublished_s: float
    #: The time since the expiry of the oldest upload that the sweeper has not yet deleted.
    oldest_expired_s: float


async def measure(database: Queryable) -> Backlog:
    row = await one_row(
        database,
        """
        SELECT * FROM (
            SELECT count(*), greatest(date_part('epoch', now() - min(closed_at)), 0)
            FROM lanes WHERE status = 'pending'
        ) AS pending, (
            SELECT count(*), greatest(date_part('epoch', now() - min(created_at)), 0)
            FROM events WHERE NOT published
        ) AS unpublished, (
            SELECT greatest(date_part('epoch', now() - min(u.expires_at)), 0)
            FROM uploads u JOIN lanes ON lanes.id = u.lane_id
            WHERE stored AND u.expires_at <= now() AND lanes.status <> 'pending'
        ) AS expired
        """,
    )
    return Backlog(*row)
