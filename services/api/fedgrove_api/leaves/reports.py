"""The route by which a leaf reports performance metrics, which only operators can read."""

import hashlib
from uuid import UUID

from pydantic_core import from_json, to_json

from fedgrove_api.context import CurrentBackend
from fedgrove_backend.auth.leaves import LeafIdentity
from fedgrove_backend.db.pool import Queryable
from fedgrove_backend.http.json_limits import check_json
from fedgrove_backend.http.routers import CurrentLeaf, leaf_router
from fedgrove_schema.leaf_api import MetricsReport, Reply
from fedgrove_schema.problems import Invalid, NotFound

router = leaf_router()


@router.post("/performance/analysis", status_code=201)
async def report(body: MetricsReport, leaf: CurrentLeaf, backend: CurrentBackend) -> Reply[str]:
    """Record how a model did at this leaf."""
    if (body.leaf_id, body.branch_id, body.tree_id) != (leaf.id, leaf.branch_id, leaf.tree_id):
        raise NotFound("The report names another leaf, branch or tree; use this leaf's own ids.")
    check_json(body.data.encode(errors="replace"), backend.settings)
    await backend.quota.require_room(leaf.branch_id, len(body.data))
    try:
        # Python writes a diverged loss as NaN, which JSON cannot hold. Charts mark the null.
        data = to_json(from_json(body.data), inf_nan_mode="null").decode()
    except (ValueError, TypeError) as error:
        raise Invalid(f"The field `data` must be a string of JSON: {error}.") from None
    lane_id = await _lane_of(backend.pool, leaf, body.aggregation_id)
    if lane_id is None and body.mode != "non-federated":
        raise NotFound("This branch has no such aggregation; check aggregation_id.")
    report_hash = body.report_id and hashlib.sha256(leaf.id.bytes + body.report_id.bytes).digest()
    await backend.pool.execute(
        """
        INSERT INTO metrics (branch_id, leaf_id, lane_id, mode, data, report_hash)
        SELECT $1, $2, $3, $4, $5::text::json, $6
        -- Without an id, a repeat of the leaf's latest report on a result is taken for a re-send.
        WHERE $6::bytea IS NOT NULL OR $4 = 'non-federated' OR $5 IS DISTINCT FROM (
            SELECT data::text FROM metrics WHERE lane_id = $3 AND leaf_id = $2 AND mode = $4
            ORDER BY id DESC LIMIT 1
        )
        ON CONFLICT DO NOTHING
        """,
        *(leaf.branch_id, leaf.id, lane_id, body.mode, data, report_hash),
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
