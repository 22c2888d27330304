"""Records how a round ended. One transaction holds the outcome, the new state and the event."""

from dataclasses import dataclass

from fedgrove_aggregation.refusals.messages import RESUME
from fedgrove_aggregator.rounds import Combined
from fedgrove_backend.events.outbox import Outbox, Transaction
from fedgrove_backend.federation import audit, branches, garbage, lanes, layouts
from fedgrove_backend.federation.branches import BranchState
from fedgrove_backend.federation.lanes import Completion, Lease
from fedgrove_schema.events import RunChanged
from fedgrove_schema.problems import NotFound
from fedgrove_schema.refusals import REFUSAL_AUDIT_TYPE, Refusal


@dataclass(frozen=True)
class Failed:
    """The round has no result because of a fault in the platform, and not in the uploads."""

    cause: str
    #: What to do, apart from starting the run again.
    remedy: str


type RoundEnd = Combined | Refusal | Failed


async def commit(outbox: Outbox, lease: Lease, end: RoundEnd) -> None:
    """End a pending lane. If it has ended or gone meanwhile, discard what this worker stored."""
    async with outbox.transaction() as transaction:
        try:
            branch = await branches.lock(transaction, lease.branch_id)
        except NotFound:
            branch = None
        if not branch or not await lanes.is_pending(transaction, lease.lane_id):
            if isinstance(end, Combined):
                new_state = set() if end.skipped else end.run.object_ids
                await garbage.discard(transaction, {end.result.id, *new_state})
            return
        if isinstance(end, Combined):
            await _complete(transaction, branch, lease, end)
        else:
            await _end_without_result(transaction, branch, lease, end)
        await lanes.announce_next(transaction, branch.id)


async def _complete(
    transaction: Transaction, branch: BranchState, lease: Lease, combined: Combined
) -> None:
    done = Completion(combined.result, combined.run.rounds, combined.sites)
    await lanes.complete(transaction, branch, lease.lane_id, done)
    if combined.model_layout and combined.run.layout_digest != branch.run.layout_digest:
        await layouts.save(transaction.sql, branch.id, [combined.model_layout])
    await branches.set_run_state(transaction, branch, combined.run)


async def _end_without_result(
    transaction: Transaction, branch: BranchState, lease: Lease, end: Refusal | Failed
) -> None:
    notice = end.for_leaves() if isinstance(end, Refusal) else None
    await lanes.end_without_result(transaction, branch.id, lease.lane_id, notice)
    await audit.record(
        transaction,
        branch.id,
        REFUSAL_AUDIT_TYPE if notice else "aggregator.failed",
        aggregation_id=lease.lane_id,
        run_number=branch.run_number,
        **_details(end),
    )
    # The run is paused, because whatever lost this round would most likely lose the next one too.
    if branch.run_status == "start" and (notice is None or notice.pauses_run):
        paused = RunChanged(run_status="pause", run_number=branch.run_number)
        await branches.set_run(transaction, branch.id, paused)


def _details(end: Refusal | Failed) -> dict[str, object]:
    if isinstance(end, Refusal):
        return end.model_dump(exclude=None if end.labels else {"labels"})
    return {
        "message": f"{end.cause} {end.remedy} {RESUME}",
        "fault": end.cause,
        "remedy": end.remedy,
    }
