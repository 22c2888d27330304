"""Puts the aggregator together."""

from fedgrove_aggregator.leases import Leases
from fedgrove_aggregator.telemetry import count_from_zero
from fedgrove_aggregator.worker import Worker
from fedgrove_backend.backend import Backend
from fedgrove_backend.http.host import Microservice


def build(backend: Backend) -> Microservice:
    count_from_zero()
    leases = Leases(backend.pool, backend.settings.lease_s)
    worker = Worker(backend, leases)
    # Each lane in progress takes two windows of memory, which a small lane does not fill.
    backend.bus.work("lane.small", worker.handle, at_once=4)
    backend.bus.work("lane.large", worker.handle, at_once=2)
    return Microservice(chores=[leases.release_on_exit()])
