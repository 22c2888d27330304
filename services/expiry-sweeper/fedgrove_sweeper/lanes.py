"""Moves the lanes that only the passing of time can move."""

from contextlib import suppress

from fedgrove_backend.backend import Backend
from fedgrove_backend.federation import branches
from fedgrove_backend.federation.lanes import OpenLane, announce_next
from fedgrove_schema.problems import NotFound


async def settle_due(backend: Backend) -> None:
    """Close the lanes whose deadline has come, and take expired uploads out of the others."""
    rows = await backend.pool.fetch(
        """
        SELECT b.id FROM lanes JOIN branches b ON b.id = lanes.branch_id, LATERAL (
            SELECT count(*) AS files, min(expires_at) AS first_expiry FROM uploads
            WHERE lane_id = lanes.id AND status = 'held'
        ) AS held
        WHERE lanes.status = 'open' AND (first_expiry <= now() OR (
            run_status = 'start' AND files >= (service ->> 'min_files')::int
            AND opened_at <= now() - (service ->> 'round_deadline_s')::float * interval '1 s'
        ))
        """
    )
    for (branch_id,) in rows:
        with suppress(NotFound):  # It has just been deleted.
            async with backend.outbox.transaction() as transaction:
                await OpenLane.settled(transaction, await branches.lock(transaction, branch_id))


async def announce_abandoned(backend: Backend) -> None:
    """Call a worker again where the last one died, or the call was lost with the broker."""
    backend.bus.check()
    rows = await backend.pool.fetch(
        "SELECT DISTINCT branch_id FROM lanes WHERE status = 'pending' AND lease_until <= now()"
    )
    for (branch_id,) in rows:
        with suppress(NotFound):
            async with backend.outbox.transaction() as transaction:
                await branches.lock(transaction, branch_id)
                await announce_next(transaction, branch_id)
