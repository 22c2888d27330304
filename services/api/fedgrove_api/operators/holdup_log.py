"""Records in the audit log the rounds that wait long for an absent site or for the server."""

from contextlib import suppress

from fedgrove_api.queries import run_reports
from fedgrove_backend.backend import Backend
from fedgrove_backend.federation import audit, branches
from fedgrove_schema.problems import NotFound

#: A round must have waited this long before an absent site or a fault goes in the audit log.
_WORTH_RECORDING_S = 60

_UNRECORDED = """
    SELECT lanes.id, branch_id, status FROM lanes JOIN branches b ON b.id = branch_id
    WHERE (status = 'pending' OR status = 'open' AND run_status = 'start')
    AND coalesce(closed_at, opened_at) < now() - $1 * interval '1 s'
    AND NOT EXISTS (
        SELECT FROM audit WHERE type = 'round.held_up'
        AND detail ->> 'aggregation_id' = lanes.id::text
        AND (detail ->> 'kind' = 'combining') = (status = 'pending')
    )
"""


async def record_holdups(backend: Backend) -> None:
    """Write in the audit log, once for a round, the absent sites or the fault that it waits for."""
    for lane_id, branch_id, status in await backend.pool.fetch(_UNRECORDED, _WORTH_RECORDING_S):
        kind = "combining" if status == "pending" else "absent"
        with suppress(NotFound):
            report = await run_reports.of_branch(backend.pool, branch_id)
            if not (found := [each for each in report.holdups if each.kind == kind]):
                continue
            async with backend.outbox.transaction() as transaction:
                await branches.lock(transaction, branch_id)  # Another replica may be doing this.
                query = f"{_UNRECORDED} AND lanes.id = $2"
                if not await transaction.sql.fetchrow(query, _WORTH_RECORDING_S, lane_id):
                    continue
                for holdup in found:
                    detail = holdup.model_dump(exclude={"at", "times"})
                    detail |= {"aggregation_id": lane_id, "run_number": report.run_number}
                    await audit.record(transaction, branch_id, "round.held_up", **detail)
