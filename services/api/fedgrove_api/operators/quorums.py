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
    leaves, started_alone = await one_row(
        transaction.sql,
        """
        SELECT (SELECT count(*) FROM leaves WHERE branch_id = $1 AND token_hash IS NOT NULL),
            (SELECT started_alone FROM branches WHERE id = $1)
        """,
        branch_id,
    )
    if leaves > MAX_FILES_PER_AGGREGATION:
        raise Conflict(
            f"A round holds at most {MAX_FILES_PER_AGGREGATION:,} leaves, so it could not wait "
            "for every leaf; give the branch a number as its files_per_aggregation."
        )
    # A site that finds itself alone waits for a second, unless the run began with it alone.
    quorum = 1 if leaves == 1 and started_alone is not False else max(leaves, 2)
    return service.model_copy(update={"files_per_aggregation": quorum})


async def follow_leaves(transaction: Transaction, branch_id: UUID) -> None:
    """Update the quorum after the leaves or the run have changed, and close a lane that is full."""
    before = (await branches.lock(transaction, branch_id)).service
    if (service := await with_quorum(transaction, branch_id, before)) != before:
        await transaction.sql.execute(
            """
            UPDATE branches SET service = $2,
                started_alone = CASE WHEN started_alone IS NOT NULL THEN started_alone AND $3 END
            WHERE id = $1
            """,
            *(branch_id, service, service.files_per_aggregation == 1),
        )
    await OpenLane.settled(transaction, await branches.lock(transaction, branch_id))
