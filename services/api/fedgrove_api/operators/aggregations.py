"""A branch's closed lanes, and their results."""

from uuid import UUID

from fastapi import APIRouter, Response

from fedgrove_api.auth.access import Grant, OwnBranch, operator_router
from fedgrove_api.context import CurrentBackend, Limit
from fedgrove_api.queries.aggregations import load_aggregation, page_of_aggregations
from fedgrove_api.results.cache import NPZ_RESPONSE, ResultCache
from fedgrove_backend.events.outbox import Transaction
from fedgrove_backend.federation import audit, branches, retention
from fedgrove_schema.leaf_api import Reply
from fedgrove_schema.operator_api import Aggregation
from fedgrove_schema.problems import ChangedMeanwhile, Expired, NotFound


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


async def keep_result(
    aggregation_id: UUID, branch: OwnBranch, backend: CurrentBackend
) -> Reply[Aggregation]:
    """Keep a result past its expiry, until it is deleted."""
    async with backend.outbox.transaction() as transaction:
        found = await _lock_result(transaction, branch, aggregation_id)
        if found.lost:
            raise Expired("The object store has lost the result, so there is nothing to keep.")
        if found.kept == "operator":
            return Reply(data=found)
        if not await retention.keep(transaction, branch.id, aggregation_id):
            raise Expired("The result has expired or been deleted, so it is too late to keep it.")
        return await _audit(transaction, branch, found, "result.kept")


async def delete_result(
    aggregation_id: UUID, branch: OwnBranch, backend: CurrentBackend, unless_kept: bool = False
) -> Reply[Aggregation]:
    """Delete a result now, even a kept one without `unless_kept`. Its round stays in the list."""
    async with backend.outbox.transaction() as transaction:
        found = await _lock_result(transaction, branch, aggregation_id)
        if unless_kept and found.kept:
            raise ChangedMeanwhile(
                "The result has been kept meanwhile; delete it again if you mean to."
            )
        if not (found.has_result or found.lost):
            return Reply(data=found)
        await retention.delete(transaction, branch.id, aggregation_id)
        return await _audit(transaction, branch, found, "result.deleted")


async def _lock_result(transaction: Transaction, branch: Grant, lane_id: UUID) -> Aggregation:
    await branches.lock(transaction, branch.id)
    found = await load_aggregation(transaction.sql, branch.id, lane_id)
    if found.round is None:
        raise NotFound(f"The aggregation is {found.status}, and has no result.", "no_result")
    return found


async def _audit(
    transaction: Transaction, branch: Grant, found: Aggregation, entry_type: str
) -> Reply[Aggregation]:
    which = {"aggregation_id": found.id, "run_number": found.run_number, "round": found.round}
    await audit.record(transaction, branch.id, entry_type, branch.operator_id, **which)
    return Reply(data=await load_aggregation(transaction.sql, branch.id, found.id))


def router(cache: ResultCache) -> APIRouter:
    routes = operator_router("/branches/{branch_id}/aggregations")
    routes.get("")(list_aggregations)
    routes.get("/{aggregation_id}")(get_aggregation)
    routes.post("/{aggregation_id}/keep")(keep_result)
    routes.delete("/{aggregation_id}/result")(delete_result)

    @routes.get("/{aggregation_id}/result", response_class=Response, responses={200: NPZ_RESPONSE})
    async def download_result(aggregation_id: UUID, branch: OwnBranch) -> Response:
        """A result that is unexpired or kept."""
        result = await cache.find(branch.id, aggregation_id, or_kept=True)
        return await cache.respond(branch.id, result)

    return routes
