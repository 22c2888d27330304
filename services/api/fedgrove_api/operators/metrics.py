"""The route by which operators read the performance metrics that leaves report."""

from uuid import UUID

from fedgrove_api.auth.access import OwnBranch, operator_router
from fedgrove_api.context import CurrentBackend, Limit, Position
from fedgrove_schema.leaf_api import Reply
from fedgrove_schema.operator_api import LeafMetrics

router = operator_router()


@router.get("/branches/{branch_id}/metrics")
async def list_metrics(
    branch: OwnBranch,
    backend: CurrentBackend,
    aggregation_id: UUID | None = None,
    limit: Limit = 100,
    before: Position | None = None,
) -> Reply[list[LeafMetrics]]:
    """What the leaves reported, newest first."""
    rows = await backend.pool.fetch(
        """
        SELECT m.*, m.lane_id AS aggregation_id, leaves.name AS leaf_name, run_number, round
        FROM metrics m JOIN leaves ON leaves.id = m.leaf_id LEFT JOIN lanes ON lanes.id = m.lane_id
        WHERE m.branch_id = $1 AND m.id < coalesce($2, 9223372036854775807)
        AND ($3::uuid IS NULL OR m.lane_id = $3)
        ORDER BY m.id DESC LIMIT $4
        """,
        *(branch.id, before, aggregation_id, limit),
    )
    return Reply(data=[LeafMetrics(**row) for row in rows])
