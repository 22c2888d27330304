"""Records how a round ended. One transaction holds the outcome, the new state and the event."""

from dataclasses import dataclass

from fedgrove_aggregator.inputs import Lease
from fedgrove_aggregator.rounds import Combined
from fedgrove_backend.events.outbox import Outbox, Transaction
from fedgrove_backend.federation import audit, branches, lanes, layouts
from fedgrove_backend.federation.branches import BranchState
from fedgrove_schema.events import ResultReady, RoundLost, RunChanged
from fedgrove_schema.problems import NotFound
from fedgrove_schema.refusals import REFUSAL_AUDIT_TYPE, Refusal


@dataclass(frozen=True)
class Failed:
    """The platform, not the leaves, is why there is no result."""

    message: str


type RoundEnd = Combined | Refusal | Failed


async def record(outbox: Outbox, lease: Lease, end: RoundEnd) -> None:
    """Do nothing but clear up if another worker was first, or the lane is voided or deleted."""
    async with outbox.transaction() as transaction:
        try:
            branch = await branches.lock(transaction, lease.branch_id)
        except NotFound:
            branch = None
        query = "SELECT status FROM lanes WHERE id = $1"
        if not branch or await transaction.sql.fetchval(query, lease.lane_id) != "pending":
            if isinstance(end, Combined):
                made = set() if end.skipped else end.run.objects
                await branches.discard_objects(transaction, {end.result.id, *made})
            return
        if isinstance(end, Combined):
            await _complete(transaction, branch, lease, end)
        else:
            await _lose(transaction, branch, lease, end)
        await lanes.announce_next(transaction, branch.id)


async def _complete(
    transaction: Transaction, branch: BranchState, lease: Lease, combined: Combined
) -> None:
    await transaction.sql.execute(
        """
        WITH lane AS (
            UPDATE lanes SET status = 'complete', round = $3, skipped = $4, result = $5,
                finished_at = clock_timestamp(),
                expires_at = clock_timestamp() + $6 * interval '1 s'
            WHERE id = $2 RETURNING closed_at
        )
        UPDATE leaves SET rounds_missed = rounds_missed + 1
        WHERE branch_id = $1 AND created_at < (SELECT closed_at FROM lane)
        AND id NOT IN (SELECT leaf_id FROM uploads WHERE lane_id = $2 AND status = 'held')
        """,
        *(branch.id, lease.lane_id, combined.run.rounds, combined.skipped, combined.result),
        branch.service.results_expiry_time_s,
    )
    if combined.model_layout and combined.run.layout_digest != branch.run.layout_digest:
        await layouts.save(transaction.sql, branch.id, [combined.model_layout])
    await branches.set_run_state(transaction, branch, combined.run)
    transaction.emit(branch.id, ResultReady(aggregation_id=lease.lane_id))


async def _lose(
    transaction: Transaction, branch: BranchState, lease: Lease, end: Refusal | Failed
) -> None:
    notice = end.for_leaves() if isinstance(end, Refusal) else None
    await transaction.sql.execute(
        "UPDATE lanes SET status = $2, refusal = $3, finished_at = clock_timestamp() WHERE id = $1",
        *(lease.lane_id, "refused" if notice else "failed", notice),
    )
    await audit.record(
        transaction,
        branch.id,
        REFUSAL_AUDIT_TYPE if notice else "aggregator.failed",
        aggregation_id=lease.lane_id,
        run_number=branch.run_number,
        **vars(end),
    )
    transaction.emit(branch.id, RoundLost(aggregation_id=lease.lane_id, refusal=notice))
    # Whatever lost this round would most likely lose the next one too.
    if branch.run_status == "start":
        paused = RunChanged(run_status="pause", run_number=branch.run_number)
        await branches.set_run(transaction, branch.id, paused)
