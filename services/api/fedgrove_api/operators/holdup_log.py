"""Records in the audit log the rounds that wait long for a site or for the server."""

from contextlib import suppress
from uuid import UUID

from fedgrove_api.queries import run_reports
from fedgrove_backend.backend import Backend
from fedgrove_backend.federation import audit, branches
from fedgrove_schema.problems import NotFound

#: A round must have waited this long before an absent site or a fault goes in the audit log.
_WORTH_RECORDING_S = 60

# A round has no lane before its first upload, so it is known by how many closed before it.
_UNRECORDED = """
    SELECT b.id, is_combining FROM branches b, LATERAL (
        SELECT true FROM lanes WHERE branch_id = b.id AND status = 'pending'
        AND closed_at < now() - $1 * interval '1 s'
        UNION
        SELECT false WHERE run_status = 'start' AND coalesce(
            (SELECT opened_at FROM lanes WHERE branch_id = b.id AND status = 'open'
                AND isfinite(opened_at)),
            CASE WHEN service ->> 'current' = 'per-field' THEN 'infinity'::timestamptz END,
            (SELECT created_at FROM events WHERE branch_id = b.id AND position = last_position),
            '-infinity'
        ) < now() - $1 * interval '1 s'
    ) AS waiting (is_combining)
    WHERE run_status <> 'stop' AND NOT EXISTS (
        SELECT FROM audit WHERE branch_id = b.id AND type = 'round.held_up'
        AND detail ->> 'rounds_closed' = lanes_closed::text
        AND detail ->> 'run_number' = run_number::text
        AND (detail ->> 'kind' = 'combining') = is_combining
    )
    -- This spares the report on a slow round whose sites are all there.
    AND (is_combining OR service ->> 'min_files' IS NOT NULL OR EXISTS (
        SELECT FROM leaves WHERE branch_id = b.id AND token_hash IS NOT NULL
        AND coalesce(last_seen_at, '-infinity') < now() - interval '40 s'
    ))
"""


async def record_holdups(backend: Backend) -> None:
    """Write in the audit log, once for a round, the sites or the fault that it waits for."""
    for branch_id, is_combining in await backend.pool.fetch(_UNRECORDED, _WORTH_RECORDING_S):
        with suppress(NotFound):
            await _record(backend, branch_id, is_combining)


async def _record(backend: Backend, branch_id: UUID, is_combining: bool) -> None:
    kinds = ["combining"] if is_combining else ["absent", "too_few"]
    report = await run_reports.of_branch(backend.pool, branch_id)
    if not (found := [each for each in report.holdups if each.kind in kinds]):
        return
    async with backend.outbox.transaction() as transaction:
        await branches.lock(transaction, branch_id)  # Another replica may be doing this.
        query = f"{_UNRECORDED} AND b.id = $2 AND is_combining = $3"
        if await transaction.sql.fetch(query, _WORTH_RECORDING_S, branch_id, is_combining):
            which = report.model_dump(include={"run_number", "rounds_closed"})
            for holdup in found:
                detail = holdup.model_dump(exclude={"at", "code", "times"})
                await audit.record(transaction, branch_id, "round.held_up", **which, **detail)
