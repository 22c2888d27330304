"""Acts on lanes when a deadline, an upload's expiry or a worker's lease runs out."""

from contextlib import suppress

from fedgrove_backend.backend import Backend
from fedgrove_backend.federation import branches, lanes, open_lane
from fedgrove_schema.problems import NotFound


async def settle_due(backend: Backend) -> None:
    """Close the lanes whose deadline has come, and take expired uploads out of the others."""
    for branch_id in await open_lane.branches_to_settle(backend.pool):
        with suppress(NotFound):  # The branch has just been deleted.
            await open_lane.settle(backend.outbox, branch_id)


async def announce_abandoned(backend: Backend) -> None:
    """Queue a lane again if its worker died, or if the broker lost its message."""
    backend.bus.check()
    for branch_id in await lanes.branches_to_announce(backend.pool):
        with suppress(NotFound):
            async with backend.outbox.transaction() as transaction:
                await branches.lock(transaction, branch_id)
                await lanes.announce_next(transaction, branch_id)
