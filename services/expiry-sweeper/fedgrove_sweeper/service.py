"""Puts the sweeper together. Any number of sweepers can run at once."""

from fedgrove_backend.backend import Backend
from fedgrove_backend.chores import every
from fedgrove_backend.http.host import Microservice
from fedgrove_sweeper import expiry, orphans, summarising, timeouts, trimming, workload
from fedgrove_sweeper.gauges import Chore, Gauges


def build(backend: Backend) -> Microservice:
    gauges = Gauges()
    schedule: list[tuple[float, Chore]] = [
        (0.25, timeouts.settle_due),
        (1, timeouts.announce_abandoned),
        (0.5, expiry.delete_expired),
        (1, orphans.delete_garbage),
        (5, summarising.summarise_rounds),
        (60, trimming.trim_records),
        (3600, trimming.trim_old_rows),
        (backend.settings.orphan_scan_s, orphans.scan),
        (5, gauges.measure_backlog),
    ]
    chores = [
        every(pause_s, gauges.watched(chore, pause_s), backend) for pause_s, chore in schedule
    ]
    return Microservice([workload.routes(backend)], [*chores, every(1, backend.outbox.relay)])
