"""A branch's closed lanes, and their results."""

from uuid import UUID

from fastapi import APIRouter, Response

from fedgrove_api.auth.access import OwnBranch
from fedgrove_api.context import PREFIX, CurrentBackend, Limit
from fedgrove_api.paging import newest_first
from fedgrove_api.results.cache import NPZ_RESPONSE, ResultCache
from fedgrove_schema.leaf_api import Reply
from fedgrove_schema.operator_api import Aggregation
from fedgrove_schema.problems import NotFound

_SELECT = """
    SELECT id, run_number, round, skipped, refusal, opened_at, closed_at, finished_at, expires_at,
        lost, CASE WHEN lost OR expires_at <= now() THEN 'expired' ELSE status END AS status,
        ARRAY(
            SELECT leaf_id FROM uploads WHERE lane_id = lanes.id AND status = 'held'
            ORDER BY arrival
        ) AS leaves
    FROM lanes WHERE branch_id = $1 AND number IS NOT NULL
"""


async def list_aggregations(
    branch: OwnBranch, backend: CurrentBackend, limit: Limit = 100, before: UUID | None = None
) -> Reply[list[Aggregation]]:
    """Every closed lane of every run, newest first."""
    rows = await newest_first(backend.pool, "lanes", _SELECT, branch.id, limit, before)
    return Reply(data=[Aggregation(**row) for row in rows])


async def get_aggregation(
    aggregation_id: UUID, branch: OwnBranch, backend: CurrentBackend
) -> Reply[Aggregation]:
    """One closed lane."""
    row = await backend.pool.fetchrow(f"{_SELECT} AND id = $2", branch.id, aggregation_id)
    if row is None:
        raise NotFound("This branch has no such aggregation; check its id.")
    return Reply(data=Aggregation(**row))


def router(cache: ResultCache) -> APIRouter:
    routes = APIRouter(prefix=f"{PREFIX}/branches/{{branch_id}}/aggregations", tags=["operator"])
    routes.get("")(list_aggregations)
    routes.get("/{aggregation_id}")(get_aggregation)

    @routes.get("/{aggregation_id}/result", response_class=Response, responses={200: NPZ_RESPONSE})
    async def download_result(aggregation_id: UUID, branch: OwnBranch) -> Response:
        """An unexpired result."""
        result = await cache.find(branch.id, aggregation_id)
        return await cache.respond(branch.id, result)

    return routes
