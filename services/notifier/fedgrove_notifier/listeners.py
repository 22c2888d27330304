"""One leaf's socket, and which results it is told of.

The published client queues every result that it hears of, and trains on each in turn. A slow leaf
would therefore fall ever further behind. So a leaf is told at once of a round that it was in. Any
other result is held back until the leaf is ready for it, and a newer one takes its place.
"""

import asyncio
import math
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple
from uuid import UUID

from fedgrove_backend.auth.leaves import LeafIdentity
from fedgrove_backend.db.pool import Queryable
from fedgrove_notifier.frames import Frame, result_frame

#: How long to wait for a newer result, or for a leaf to fetch one, before concluding none will.
_PATIENCE_S = 2


class HeldResult(NamedTuple):
    id: UUID
    lane_number: int
    #: When it came, on the monotonic clock. It is infinite if it came before the socket opened.
    at: float = math.inf


class Standing(NamedTuple):
    """Where a leaf stands, as the database has it."""

    fetched_lane: int
    #: Its latest upload was left out.
    is_stale: bool
    #: If it has fetched nothing since that upload, this is how long it has waited for a result.
    waited_s: float | None


@dataclass(eq=False)
class Listener:
    leaf: LeafIdentity
    #: The position of the last event that was queued or held for this socket.
    position: int
    held: HeldResult | None = None
    #: The number of the lane of the last result that was queued for this socket.
    told_lane: int = 0
    #: Each socket has its own queue, so that a slow one delays no other. None closes the socket.
    frames: asyncio.Queue[Frame | None] = field(default_factory=asyncio.Queue)
    connected: bool = True

    def tell(self, result: HeldResult) -> None:
        self.frames.put_nowait(result_frame(result.id))
        self.held, self.told_lane = None, result.lane_number

    def tell_if_ready(self, result: HeldResult, standing: Standing, is_last: bool) -> None:
        """Announce the held result if the leaf can use it. With `is_last`, none will follow."""
        if standing.fetched_lane >= result.lane_number:
            self.held = None
            return
        has_waited = (standing.waited_s or 0) >= _PATIENCE_S
        is_quiet = is_last or time.monotonic() - result.at >= _PATIENCE_S
        if result.at == math.inf:
            # An earlier socket may have announced it, and then the leaf fetches it by itself.
            is_ready = has_waited
        elif standing.fetched_lane < self.told_lane:
            # It has yet to fetch the last one, unless it only listens or has skipped that.
            is_ready = has_waited or (is_quiet and not standing.fetched_lane)
        else:
            # A leaf that was left out is still training, and a newer result may come meanwhile.
            is_ready = is_quiet or not standing.is_stale or standing.waited_s is not None
        if is_ready:
            self.tell(result)


async def release_held(
    database: Queryable, listeners: Collection[Listener], is_last: bool = False
) -> None:
    """Announce the held results that these listeners' leaves are ready for."""
    holding = [(listener, listener.held) for listener in listeners if listener.held]
    if not holding:
        return
    rows = await database.fetch(
        """
        SELECT held.place, fetched_lane, coalesce(latest.status = 'stale', false),
            CASE WHEN latest.status = 'stale' AND latest.created_at > coalesce(fetched_at, 'epoch')
                THEN date_part('epoch', clock_timestamp() - latest.created_at)
            END
        FROM unnest($1::uuid[], $2::uuid[]) WITH ORDINALITY AS held (leaf_id, lane_id, place)
        JOIN leaves ON leaves.id = held.leaf_id
        JOIN lanes ON lanes.id = held.lane_id AND NOT lost AND lanes.expires_at > now()
        LEFT JOIN LATERAL (
            SELECT u.status, created_at, followed.status AS lane_status
            FROM uploads u JOIN lanes followed ON followed.id = u.lane_id
            WHERE leaf_id = held.leaf_id ORDER BY arrival DESC LIMIT 1
        ) AS latest ON true
        -- A leaf whose upload was overtaken by a pending lane waits for that lane's result.
        WHERE (latest.status, lane_status) IS DISTINCT FROM ('stale', 'pending')
        """,
        [listener.leaf.id for listener, _ in holding],
        [held.id for _, held in holding],
    )
    for place, *standing in rows:
        listener, held = holding[place - 1]
        if listener.held is held:  # Otherwise it has been announced or replaced during the query.
            listener.tell_if_ready(held, Standing(*standing), is_last)
