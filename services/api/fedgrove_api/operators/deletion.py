"""Deletes a branch: its rows at once, and its objects through the sweeper."""

import tenacity
from asyncpg import DeadlockDetectedError

from fedgrove_api.auth.access import Grant
from fedgrove_backend.events.outbox import Transaction
from fedgrove_backend.federation import audit, branches
from fedgrove_schema.events import TokensRetired

#: A branch may have millions of rows.
_TIMEOUT_S = 600

#: A deletion locks all of a branch's rows, some of which the sweeper locks in another order.
again_after_a_deadlock = tenacity.retry(
    retry=tenacity.retry_if_exception_type(DeadlockDetectedError),
    stop=tenacity.stop_after_attempt(3),
    reraise=True,
)


async def erase_branch(transaction: Transaction, branch: Grant) -> None:
    state = await branches.lock(transaction, branch.id)
    await branches.discard_objects(transaction, state.run.objects)
    await transaction.sql.execute(
        """
        INSERT INTO garbage
        SELECT id, now() FROM uploads WHERE branch_id = $1 AND stored
        UNION
        SELECT (result ->> 'id')::uuid, now() FROM lanes WHERE branch_id = $1 AND result IS NOT NULL
        ON CONFLICT (object_id) DO UPDATE SET delete_at = excluded.delete_at
        """,
        branch.id,
        timeout=_TIMEOUT_S,
    )
    await audit.record(transaction, branch.id, "branch.deleted", branch.operator_id)
    transaction.emit(branch.id, TokensRetired())
    # Lanes before leaves, the order in which a report of metrics locks them.
    for query in ("DELETE FROM lanes WHERE branch_id = $1", "DELETE FROM branches WHERE id = $1"):
        await transaction.sql.execute(query, branch.id, timeout=_TIMEOUT_S)
