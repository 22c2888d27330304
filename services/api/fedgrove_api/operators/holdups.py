"""Tells operators what holds a round up, and lets them go on without a site."""

from fedgrove_api.auth.access import OwnBranch, operator_router
from fedgrove_api.context import CurrentBackend
from fedgrove_api.operators.quorums import follow_leaves, with_quorum
from fedgrove_api.operators.saving import save_service, valid_service
from fedgrove_api.queries import run_reports, waits
from fedgrove_api.queries.branches import load_branch
from fedgrove_api.queries.leaves import all_leaves
from fedgrove_backend.db.pool import Queryable
from fedgrove_backend.federation import branches
from fedgrove_backend.federation.branches import BranchState
from fedgrove_schema.leaf_api import Reply
from fedgrove_schema.operator_api import Branch
from fedgrove_schema.problems import ChangedMeanwhile, Conflict
from fedgrove_schema.run_reports import QuorumChange, RunReport

router = operator_router("/branches/{branch_id}")

_DEADLINE = ("round_deadline_s", "min_files")


@router.get("/run")
async def get_run(branch: OwnBranch, backend: CurrentBackend) -> Reply[RunReport]:
    """Whom the round is waiting for, and the site, cause and remedy of whatever holds it up."""
    return Reply(data=await run_reports.of_branch(backend.pool, branch.id))


@router.put("/quorum")
async def set_quorum(
    body: QuorumChange, branch: OwnBranch, backend: CurrentBackend
) -> Reply[Branch]:
    """Change the quorum without a pause. If the open round then has enough uploads, it closes."""
    async with backend.outbox.transaction() as transaction:
        state = await branches.lock(transaction, branch.id)
        saved, wanted = state.service, body.files_per_aggregation
        settings = saved.model_dump(exclude={"every_leaf"}) | {"files_per_aggregation": wanted}
        # A deadline whose min_files is above the quorum would never close a round.
        min_files = getattr(saved, "min_files", None) or 0
        if body.no_deadline or (isinstance(wanted, int) and min_files > wanted):
            settings = {name: value for name, value in settings.items() if name not in _DEADLINE}
        changed = await with_quorum(transaction, branch.id, valid_service(settings))
        if changed == saved:
            return Reply(data=await load_branch(transaction.sql, branch.id))
        await _require_as_seen(transaction.sql, body, state)
        if isinstance(wanted, int):
            await _require_enough(transaction.sql, state, wanted)
        reply = await save_service(
            transaction,
            branch,
            changed,
            "branch.quorum_changed",
            was=saved.files_per_aggregation,
            quorum=wanted,
        )
        await follow_leaves(transaction, branch.id)
    return reply


async def _require_as_seen(database: Queryable, body: QuorumChange, state: BranchState) -> None:
    quorum = state.service.files_per_aggregation
    closed = await database.fetchval("SELECT lanes_closed FROM branches WHERE id = $1", state.id)
    for seen, now, news in [
        (body.run_number, state.run_number, f"The branch has moved on to run {state.run_number}"),
        (body.was, quorum, f"The quorum has become {quorum}"),
        (body.rounds_closed, closed, "That round has closed"),
    ]:
        if seen not in (None, now):
            raise ChangedMeanwhile(f"{news}, so nothing was changed; look again.")


async def _require_enough(database: Queryable, state: BranchState, quorum: int) -> None:
    """Refuse a quorum with which the open round would close at once, and come to harm."""
    if state.run_status == "stop":
        return
    waiting = [leaf.id for leaf in await all_leaves(database, state.id) if leaf.uploaded]
    if why := await waits.objection(database, state.id, state.service, quorum, waiting):
        raise Conflict(why, "too_few_sites")
