"""The performance metrics that leaves report, which only operators read."""

import hashlib
from uuid import UUID

from fastapi import APIRouter
from pydantic_core import from_json, to_json

from fedgrove_api.auth.access import OwnBranch
from fedgrove_api.context import PREFIX, CurrentBackend, Limit, Position
from fedgrove_backend.auth.leaves import CurrentLeaf, LeafIdentity
from fedgrove_backend.db.pool import Queryable
from fedgrove_backend.http.json_limits import check_json
from fedgrove_schema.leaf_api import MetricsReport, Reply
from fedgrove_schema.operator_api import LeafMetrics
from fedgrove_schema.problems import Invalid, NotFound

router = APIRouter(prefix=PREFIX)


@router.post("/performance/analysis", status_code=201, tags=["leaf"])
async def report(body: MetricsReport, leaf: CurrentLeaf, backend: CurrentBackend) -> Reply[str]:
    """Record how a model did at this leaf."""
    if (body.leaf_id, body.branch_id, body.tree_id) != (leaf.id, leaf.branch_id, leaf.tree_id):
        raise NotFound("The report names another leaf, branch or tree; use this leaf's own ids.")
    check_json(body.data.encode(errors="replace"), backend.settings)
    await backend.quota.require_room(leaf.branch_id, len(body.data))
    try:
        # Python writes a diverged loss as NaN, which JSON cannot hold.
        data = to_json(from_json(body.data), inf_nan_mode="null").decode()
    except (ValueError, TypeError) as error:
        raise Invalid(f"The field `data` must be a string of JSON: {error}.") from None
    lane_id = await _lane_of(backend.pool, leaf, body.aggregation_id)
    if lane_id is None and body.mode != "non-federated":
        raise NotFound("This branch has no such aggregation; check aggregation_id.")
    await backend.pool.execute(
        """
        INSERT INTO metrics (branch_id, leaf_id, lane_id, mode, data, report_hash)
        VALUES ($1, $2, $3, $4, $5::text::json, $6) ON CONFLICT DO NOTHING
        """,
        *(leaf.branch_id, leaf.id, lane_id, body.mode, data),
        hashlib.sha256(repr(body).encode()).digest(),
    )
    return Reply(data="recorded")


async def _lane_of(
    database: Queryable, leaf: LeafIdentity, aggregation_id: str | None
) -> UUID | None:
    try:
        named = UUID(aggregation_id or "")
    except ValueError:
        return None
    lane_id: UUID | None = await database.fetchval(
        "SELECT id FROM lanes WHERE branch_id = $1 AND id = $2", leaf.branch_id, named
    )
    return lane_id


@router.get("/branches/{branch_id}/metrics", tags=["operator"])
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
