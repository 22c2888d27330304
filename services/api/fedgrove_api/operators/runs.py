"""Starting, pausing and stopping a run."""

from fedgrove_api.auth.access import OwnBranch, operator_router
from fedgrove_api.context import CurrentBackend
from fedgrove_api.operators.quorums import follow_leaves
from fedgrove_backend.federation import audit, branches, lanes
from fedgrove_schema.events import RunChanged
from fedgrove_schema.leaf_api import Reply, Run
from fedgrove_schema.operator_api import RunRequest

router = operator_router()


@router.put("/branches/{branch_id}/run")
async def set_status(body: RunRequest, branch: OwnBranch, backend: CurrentBackend) -> Reply[Run]:
    """A pause keeps everything. A stop ends the run, and discards all but its results."""
    async with backend.outbox.transaction() as transaction:
        state = await branches.lock(transaction, branch.id)
        if body.status == state.run_status:
            return Reply(data=Run(run_status=state.run_status, run_number=state.run_number))
        stopping = body.status == "stop"
        if stopping:
            await branches.set_run_state(transaction, state, None)
            await lanes.void_unfinished(transaction, branch.id)
        run = Run(run_status=body.status, run_number=state.run_number + stopping)
        await branches.set_run(transaction, branch.id, RunChanged(**run.model_dump()))
        await audit.record(
            transaction,
            branch.id,
            f"run.{body.status}",
            branch.operator_id,
            run_number=state.run_number,
        )
        # During a pause the deadline may have passed, or the quorum been lowered.
        await follow_leaves(transaction, branch.id)
    return Reply(data=run)
