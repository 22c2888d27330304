"""Puts the sweeper together. Every chore is safe beside another sweeper's."""

from fedgrove_backend.backend import Backend, every
from fedgrove_backend.http.host import Microservice
from fedgrove_sweeper import expiry, lanes, orphans
from fedgrove_sweeper.gauges import Chore, Gauges


def build(backend: Backend) -> Microservice:
    gauges = Gauges()
    turns: list[tuple[float, Chore]] = [
        (0.25, lanes.settle_due),
        (1, lanes.announce_abandoned),
        (0.5, expiry.delete_uploads),
        (1, expiry.delete_results),
        (1, orphans.delete_garbage),
        (60, expiry.trim_records),
        (backend.settings.orphan_scan_s, orphans.scan),
        (5, gauges.measure_backlog),
    ]
    chores = [every(pause_s, gauges.watched(chore, pause_s), backend) for pause_s, chore in turns]
    return Microservice(chores=[*chores, every(1, backend.outbox.relay)])
