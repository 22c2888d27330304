"""What a leaf is told as it connects."""

from fedgrove_backend.auth.leaves import LeafIdentity
from fedgrove_backend.db.pool import Pool, one_row
from fedgrove_backend.federation.receipts import CATCH_UP_S
from fedgrove_notifier.frames import frame_for
from fedgrove_notifier.listeners import HeldResult, Listener
from fedgrove_schema.events import RunChanged


async def catch_up(pool: Pool, leaf: LeafIdentity) -> Listener:
    """Queue the run's status, and the result of the leaf's latest upload if it has missed that.

    The run's newest result is held, in case the leaf's next upload turns out to be stale.
    """
    # One statement is one snapshot: a result is either here or after `position`, never both.
    row = await one_row(
        pool,
        """
        SELECT run_status, run_number, last_position, (
            SELECT (lanes.id, number) FROM lanes JOIN (
                SELECT lane_id, status FROM uploads WHERE leaf_id = $2 ORDER BY arrival DESC LIMIT 1
            ) AS latest ON latest.lane_id = lanes.id AND latest.status = 'held'
            WHERE lanes.status = 'complete' AND lanes.run_number = branches.run_number
            AND NOT lost AND expires_at > now() AND finished_at > now() - $3 * interval '1 s'
            AND NOT EXISTS (SELECT FROM receipts WHERE lane_id = lanes.id AND leaf_id = $2)
        ) AS missed, (
            SELECT (id, number) FROM lanes
            WHERE branch_id = $1 AND run_number = branches.run_number AND round IS NOT NULL
            ORDER BY round DESC LIMIT 1
        ) AS newest
        FROM branches WHERE id = $1
        """,
        *(leaf.branch_id, leaf.id, CATCH_UP_S),
    )
    listener = Listener(leaf, row["last_position"])
    listener.frames.put_nowait(frame_for(RunChanged(**row)))
    if row["missed"]:
        listener.tell(HeldResult(*row["missed"]))
    if row["newest"] != row["missed"]:
        listener.held = HeldResult(*row["newest"])
    return listener
