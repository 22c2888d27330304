"""Starting, pausing and stopping a run."""

from fedgrove_api.auth.access import OwnBranch, operator_router
from fedgrove_api.context import CurrentBackend
from fedgrove_api.operators.quorums import follow_leaves
from fedgrove_api.queries.branches import load_branch
from fedgrove_backend.federation import audit, branches, lanes
from fedgrove_backend.federation.branches import BranchState
from fedgrove_schema.events import RunChanged
from fedgrove_schema.leaf_api import Reply, Run
from fedgrove_schema.operator_api import Branch, RunRequest
from fedgrove_schema.problems import ChangedMeanwhile

router = operator_router()

_STATES = {"start": "is running", "pause": "is paused", "stop": "has not started"}


@router.put("/branches/{branch_id}/run")
async def set_status(body: RunRequest, branch: OwnBranch, backend: CurrentBackend) -> Reply[Run]:
    """A pause keeps the open round and the server's state. A stop discards all but the results.

    If the run or its settings are not as the request says, the answer is 409 `changed_meanwhile`.
    A request whose change has been made already succeeds, and changes nothing.
    """
    async with backend.outbox.transaction() as transaction:
        state = await branches.lock(transaction, branch.id)
        if _is_made(body, state):
            return Reply(data=Run(run_status=state.run_status, run_number=state.run_number))
        _require_as_seen(body, await load_branch(transaction.sql, branch.id))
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


def _is_made(body: RunRequest, state: BranchState) -> bool:
    # A stop advances the number, so its retry names an earlier run.
    has_ended = body.status == "stop" and (body.run_number or 0) < state.run_number
    is_named = body.run_number in (None, state.run_number)
    return body.status == state.run_status and (is_named or has_ended)


def _require_as_seen(body: RunRequest, now: Branch) -> None:
    present = f"{now.run_number} {_STATES[now.run_status]}"
    if body.run_number and body.run_number != now.run_number:
        fate = "has ended" if body.run_number < now.run_number else "does not exist"
        found = f"Run {body.run_number} {fate}, and run {present}"
    elif body.was not in (None, now.run_status):
        found = f"The run's status has changed, and run {present}"
    elif body.updated_at not in (None, now.updated_at):
        found = "The settings have changed since you read them"
    else:
        return
    raise ChangedMeanwhile(
        f"{found}, so nothing was done; look at the branch before you try again."
    )
