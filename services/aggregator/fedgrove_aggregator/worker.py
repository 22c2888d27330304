"""Handles the message that a lane is ready: it leases the lane, combines it and commits."""

import logging

from fedgrove_aggregator import rounds
from fedgrove_aggregator.commit import Failed, RoundEnd, commit
from fedgrove_aggregator.inputs import RoundInputs, load_inputs
from fedgrove_aggregator.leases import Leases
from fedgrove_aggregator.telemetry import observed
from fedgrove_backend.backend import Backend
from fedgrove_backend.failures import in_full
from fedgrove_backend.federation import lanes
from fedgrove_backend.federation.lanes import Lease
from fedgrove_backend.storage import ownership
from fedgrove_backend.storage.errors import LostObject
from fedgrove_backend.telemetry import traces
from fedgrove_schema.events import Event, LaneReady
from fedgrove_schema.problems import Unavailable

logger = logging.getLogger(__name__)

MAX_ATTEMPTS = 5


class Worker:
    def __init__(self, backend: Backend, leases: Leases) -> None:
        self._backend, self._leases = backend, leases

    async def handle(self, event: Event) -> None:
        """This is safe to call any number of times for one event."""
        assert isinstance(event.body, LaneReady)
        lane_id = event.body.aggregation_id
        try:
            await self._leases.work_on(lane_id, self._work)
        except Unavailable as fault:  # The sweeper announces the lane again.
            logger.warning("Aggregation %s must wait. %s", lane_id, in_full(fault))

    async def _work(self, lease: Lease) -> None:
        inputs = await load_inputs(self._backend.pool, lease)
        if inputs is None:
            return
        async with observed(self._backend.pool, lease, inputs):
            end = await self._attempt(lease, inputs)
            with traces.span("commit"):
                await commit(self._backend.outbox, lease, end)
            outcome = type(end).__name__.lower()
            logger.info("Aggregation %s has ended: %s", lease.lane_id, outcome)

    async def _attempt(self, lease: Lease, inputs: RoundInputs) -> RoundEnd:
        store, pool = self._backend.store, self._backend.pool
        if lease.attempt > MAX_ATTEMPTS:
            fault = await lanes.last_fault(pool, lease.lane_id)
            return Failed(
                f"{MAX_ATTEMPTS} workers in turn died or failed on this round."
                + (f" The last fault that a worker met: {fault}" if fault else ""),
                "Find the cause in the aggregators' logs, and correct it.",
            )
        try:
            return await rounds.aggregate(store, inputs)
        except LostObject as loss:
            # That an object is not in some other bucket proves nothing.
            await ownership.require_own(store, pool)
            return Failed(
                f"The object store lost data: {loss}.",
                "Check the store. If the next round fails too, the run's own state is lost, and "
                "it must be stopped.",
            )
