"""Tells operators what holds a round up, and lets them go on without a site."""

from fedgrove_api.auth.access import OwnBranch, operator_router
from fedgrove_api.context import CurrentBackend
from fedgrove_api.operators.quorums import follow_leaves
from fedgrove_api.operators.saving import save_service, valid_service
from fedgrove_api.queries import run_reports
from fedgrove_api.queries.branches import load_branch
from fedgrove_api.queries.leaves import all_leaves
from fedgrove_backend.db.pool import Queryable
from fedgrove_backend.federation import branches
from fedgrove_backend.federation.branches import BranchState
from fedgrove_schema.leaf_api import Reply
from fedgrove_schema.operator_api import Branch
from fedgrove_schema.problems import Conflict
from fedgrove_schema.run_reports import QuorumChange, RunReport
from fedgrove_schema.services import EVERY_LEAF

router = operator_router("/branches/{branch_id}")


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
        if wanted == (EVERY_LEAF if saved.every_leaf else saved.files_per_aggregation):
            return Reply(data=await load_branch(transaction.sql, branch.id))
        _require_as_seen(body, state)
        settings = saved.model_dump(exclude={"every_leaf"}) | {"files_per_aggregation": wanted}
        if isinstance(wanted, int):
            await _require_enough(transaction.sql, state, wanted)
            if "min_files" in settings:
                settings["min_files"] = min(settings["min_files"], wanted)
        changed = valid_service(settings)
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


def _require_as_seen(body: QuorumChange, state: BranchState) -> None:
    quorum = state.service.files_per_aggregation
    if body.was not in (None, quorum) or body.run_number not in (None, state.run_number):
        raise Conflict(
            f"The branch has moved on, to run {state.run_number} with a quorum of {quorum}, so "
            "nothing was changed; look at it again.",
            "changed_meanwhile",
        )


async def _require_enough(database: Queryable, state: BranchState, quorum: int) -> None:
    """Refuse a quorum with which the open round would close, and then be refused."""
    if state.run_status == "stop":
        return
    waiting = [leaf.id for leaf in await all_leaves(database, state.id) if leaf.uploaded]
    if quorum < (fewest := await run_reports.fewest_sites(database, state.id, waiting)):
        raise Conflict(
            f"A result of fewer than {fewest} sites would give their values away, or go against a "
            f"site's min_sites; choose a quorum of {fewest} or more.",
            "too_few_sites",
        )
