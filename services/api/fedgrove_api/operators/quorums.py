"""Keeps the quorum of a branch that waits for every leaf at its number of leaves."""

from uuid import UUID

from fedgrove_backend.db.pool import one_row
from fedgrove_backend.events.outbox import Transaction
from fedgrove_backend.federation import branches
from fedgrove_backend.federation.open_lane import OpenLane
from fedgrove_schema.problems import Conflict
from fedgrove_schema.services import MAX_FILES_PER_AGGREGATION, Service


async def with_quorum(transaction: Transaction, branch_id: UUID, service: Service) -> Service:
    """Return the service with the quorum that the branch's leaves give it now."""
    if not service.every_leaf:
        return service
    leaves, ever = await one_row(
        transaction.sql,
        "SELECT count(token_hash), count(*) FROM leaves WHERE branch_id = $1",
        branch_id,
    )
    if leaves > MAX_FILES_PER_AGGREGATION:
        raise Conflict(
            f"A round holds at most {MAX_FILES_PER_AGGREGATION:,} leaves, so it could not wait "
            "for every leaf; give the branch a number as its files_per_aggregation."
        )
    # A site that finds itself alone waits for a second. The exception is a trial with one site: the
    # branch has never had another, and the run began with this one.
    query = "SELECT started_alone IS NOT FALSE FROM branches WHERE id = $1"
    is_trial = leaves == ever == 1 and await transaction.sql.fetchval(query, branch_id)
    quorum = 1 if is_trial else max(leaves, 2)
    return service.model_copy(update={"files_per_aggregation": quorum})


async def follow_leaves(transaction: Transaction, branch_id: UUID) -> None:
    """Update the quorum after the leaves or the run have changed, and close a lane that is full."""
    before = (await branches.lock(transaction, branch_id)).service
    if (service := await with_quorum(transaction, branch_id, before)) != before:
        query = "UPDATE branches SET service = $2 WHERE id = $1"
        await transaction.sql.execute(query, branch_id, service)
    await OpenLane.settled(transaction, await branches.lock(transaction, branch_id))
