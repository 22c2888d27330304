"""What a leaf is told as it connects."""

from typing import NamedTuple
from uuid import UUID

from fedgrove_backend.db.pool import Pool, one_row
from fedgrove_backend.federation.receipts import CATCH_UP_S
from fedgrove_schema.events import Notice, ResultReady, RunChanged


class CatchUp(NamedTuple):
    notices: list[Notice]
    #: The last event that these notices account for.
    position: int


async def catch_up(pool: Pool, branch_id: UUID, leaf_id: UUID) -> CatchUp:
    """Return the run's status, and the result of the leaf's latest upload if it has missed that."""
    # One statement is one snapshot: a result is either here or after `position`, never both.
    row = await one_row(
        pool,
        """
        SELECT run_status, run_number, last_position, (
            SELECT lanes.id FROM lanes JOIN (
                SELECT lane_id, status FROM uploads WHERE leaf_id = $2 ORDER BY arrival DESC LIMIT 1
            ) AS latest ON latest.lane_id = lanes.id AND latest.status = 'held'
            WHERE lanes.status = 'complete' AND lanes.run_number = branches.run_number
            AND NOT lost AND expires_at > now() AND finished_at > now() - $3 * interval '1 s'
            AND NOT EXISTS (SELECT FROM receipts WHERE lane_id = lanes.id AND leaf_id = $2)
        ) AS missed
        FROM branches WHERE id = $1
        """,
        *(branch_id, leaf_id, CATCH_UP_S),
    )
    notices: list[Notice] = [RunChanged(**row)]
    if row["missed"]:
        notices.append(ResultReady(aggregation_id=row["missed"]))
    return CatchUp(notices, row["last_position"])
