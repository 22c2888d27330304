"""Answers a lane's announcement: claim it, aggregate it, record the verdict."""

import asyncio
import contextlib
import logging

from fedgrove_aggregator import jobs, rounds, verdicts
from fedgrove_aggregator.jobs import Lease
from fedgrove_aggregator.verdicts import Failed, Verdict
from fedgrove_backend import telemetry
from fedgrove_backend.backend import OUTAGES, Backend
from fedgrove_backend.storage import LostObject
from fedgrove_schema.events import Event, LaneReady

logger = logging.getLogger(__name__)

MAX_ATTEMPTS = 5


class Worker:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._leases: set[Lease] = set()

    async def handle(self, event: Event) -> None:
        """Safe to call any number of times for one event."""
        assert isinstance(event.body, LaneReady)
        pool, lease_s = self._backend.pool, self._backend.settings.lease_s
        lease = await jobs.claim(pool, event.body.aggregation_id, lease_s)
        if lease is None:
            return
        self._leases.add(lease)
        work = asyncio.create_task(self._work(lease, event.traceparent))
        try:
            while not (await asyncio.wait([work], timeout=lease_s / 4))[0]:
                with contextlib.suppress(*OUTAGES):
                    if not await jobs.renew(pool, lease, lease_s):
                        return
            work.result()
        except OUTAGES as outage:
            logger.warning("Aggregation %s must wait for a server: %r", lease.lane_id, outage)
            await jobs.give_back(pool, lease)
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

    async def _give_back(self, lease: Lease) -> None:
        with contextlib.suppress(*OUTAGES):
            await jobs.give_back(self._backend.pool, lease)

    async def _work(self, lease: Lease, traceparent: str | None) -> None:
        job = await jobs.load(self._backend.pool, lease)
        if job is None:
            return
        parents = (upload.traceparent for upload in job.uploads)
        with telemetry.tracer.start_as_current_span(
            "aggregate",
            telemetry.context_of(traceparent),
            links=[telemetry.link_to(parent) for parent in parents if parent],
            attributes={"fedgrove.aggregation_id": str(lease.lane_id)},
        ):
            await verdicts.record(self._backend.outbox, lease, await self._judge(lease, job))

    async def _judge(self, lease: Lease, job: jobs.Job) -> Verdict:
        if lease.attempt > MAX_ATTEMPTS:
            return Failed(
                f"{MAX_ATTEMPTS} workers in turn died or failed on this round; their logs have the "
                "cause. Start the run again, and have the leaves upload."
            )
        try:
            return await rounds.aggregate(self._backend.store, job)
        except LostObject as loss:
            return Failed(
                f"The object store lost data: {loss}. Check the store, then start the run again; "
                "if its next round fails too, the run's own state is lost, and it must be stopped."
            )
