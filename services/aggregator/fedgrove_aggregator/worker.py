"""Answers a lane's announcement: claim it, aggregate it, record the verdict."""

import asyncio
import contextlib
import logging

from fedgrove_aggregator import commit, inputs, rounds
from fedgrove_aggregator.commit import Failed, RoundEnd
from fedgrove_aggregator.inputs import Lease
from fedgrove_aggregator.telemetry import observed
from fedgrove_backend.backend import OUTAGES, Backend
from fedgrove_backend.storage.corruption import check_readable
from fedgrove_backend.storage.store import LostObject
from fedgrove_backend.telemetry import traces
from fedgrove_schema.events import Event, LaneReady
from fedgrove_schema.problems import Unavailable

logger = logging.getLogger(__name__)

MAX_ATTEMPTS = 5
#: Lanes by the attempts that they have had. A process holds one suspect at a time, so that a lane
#: that kills its worker cannot use up the attempts of those that were in hand beside it.
_TRUSTED, _SUSPECT = range(2), range(2, 2**31 - 1)


class Worker:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._leases: set[Lease] = set()
        self._suspect = asyncio.Lock()

    async def handle(self, event: Event) -> None:
        """Safe to call any number of times for one event."""
        assert isinstance(event.body, LaneReady)
        pool, lease_s = self._backend.pool, self._backend.settings.lease_s
        lane_id = event.body.aggregation_id
        try:
            if lease := await inputs.claim(pool, lane_id, lease_s, _TRUSTED):
                await self._hold(lease)
            elif await inputs.attempts_made(pool, lane_id) in _SUSPECT:
                async with self._suspect:
                    if lease := await inputs.claim(pool, lane_id, lease_s, _SUSPECT):
                        await self._hold(lease)
        except OUTAGES as outage:  # The sweeper announces the lane again.
            logger.warning("Aggregation %s must wait for a server: %r", lane_id, outage)

    async def _hold(self, lease: Lease) -> None:
        pool, lease_s = self._backend.pool, self._backend.settings.lease_s
        self._leases.add(lease)
        work = asyncio.create_task(self._work(lease))
        try:
            while not (await asyncio.wait([work], timeout=lease_s / 4))[0]:
                with contextlib.suppress(*OUTAGES):
                    if not await inputs.renew(pool, lease, lease_s):
                        return
            work.result()
        except OUTAGES:
            await self._give_back_once_able(lease)
            raise
        except asyncio.CancelledError:
            await self._give_back(lease)
            raise
        finally:
            work.cancel()
            self._leases.discard(lease)

    async def hand_back_on_exit(self) -> None:
        """Let another worker take over at once when this one is shut down."""
        try:
            await asyncio.Future()
        finally:
            for lease in list(self._leases):
                await self._give_back(lease)

    async def _give_back_once_able(self, lease: Lease) -> None:
        """Keep trying, or an outage of the database would count against the lane."""
        while True:
            with contextlib.suppress(*OUTAGES):
                return await inputs.give_back(self._backend.pool, lease)
            await asyncio.sleep(0.5)

    async def _give_back(self, lease: Lease) -> None:
        with contextlib.suppress(*OUTAGES):
            await inputs.give_back(self._backend.pool, lease)

    async def _work(self, lease: Lease) -> None:
        job = await inputs.load(self._backend.pool, lease)
        if job is None:
            return
        async with observed(self._backend.pool, lease, job):
            verdict = await self._judge(lease, job)
            with traces.span("commit"):
                await commit.record(self._backend.outbox, lease, verdict)
            outcome = type(verdict).__name__.lower()
            logger.info("Aggregation %s has its verdict: %s", lease.lane_id, outcome)

    async def _judge(self, lease: Lease, job: inputs.RoundInputs) -> RoundEnd:
        if lease.attempt > MAX_ATTEMPTS:
            return Failed(
                f"{MAX_ATTEMPTS} workers in turn died or failed on this round; their logs have the "
                "cause. Start the run again, and have the leaves upload."
            )
        try:
            return await self._aggregate(job)
        except LostObject as loss:
            return Failed(
                f"The object store lost data: {loss}. Check the store, then start the run again; "
                "if its next round fails too, the run's own state is lost, and it must be stopped."
            )

    async def _aggregate(self, job: inputs.RoundInputs) -> RoundEnd:
        store, run = self._backend.store, job.branch.run
        try:
            return await rounds.aggregate(store, job)
        except Unavailable:
            inputs = [*(upload.payload for upload in job.uploads), run.model, *run.slots]
            for stored in filter(None, inputs):
                await check_readable(store, stored, self._backend.settings.lease_s)
            raise
