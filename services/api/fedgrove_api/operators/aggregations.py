"""A branch's closed lanes, and their results."""

from uuid import UUID

from fastapi import APIRouter, Response

from fedgrove_api.auth.access import OwnBranch, operator_router
from fedgrove_api.context import CurrentBackend, Limit
from fedgrove_api.queries.aggregations import load_aggregation, page_of_aggregations
from fedgrove_api.results.cache import NPZ_RESPONSE, ResultCache
from fedgrove_schema.leaf_api import Reply
from fedgrove_schema.operator_api import Aggregation


async def list_aggregations(
    branch: OwnBranch, backend: CurrentBackend, limit: Limit = 100, before: UUID | None = None
) -> Reply[list[Aggregation]]:
    """Every closed lane of every run, newest first."""
    return Reply(data=await page_of_aggregations(backend.pool, branch.id, limit, before))


async def get_aggregation(
    aggregation_id: UUID, branch: OwnBranch, backend: CurrentBackend
) -> Reply[Aggregation]:
    """One closed lane."""
    return Reply(data=await load_aggregation(backend.pool, branch.id, aggregation_id))


def router(cache: ResultCache) -> APIRouter:
    routes = operator_router("/branches/{branch_id}/aggregations")
    routes.get("")(list_aggregations)
    routes.get("/{aggregation_id}")(get_aggregation)

    @routes.get("/{aggregation_id}/result", response_class=Response, responses={200: NPZ_RESPONSE})
    async def download_result(aggregation_id: UUID, branch: OwnBranch) -> Response:
        """An unexpired result."""
        result = await cache.find(branch.id, aggregation_id)
        return await cache.respond(branch.id, result)

    return routes
