"""Puts the sweeper together. Every chore is safe beside another sweeper's."""

from fedgrove_backend.backend import Backend, every
from fedgrove_backend.host import Service
from fedgrove_sweeper import expiry, lanes, orphans


def build(backend: Backend) -> Service:
    turns = [
        (0.25, lanes.settle_due),
        (1, lanes.announce_abandoned),
        (0.5, expiry.delete_uploads),
        (1, expiry.delete_results),
        (1, orphans.delete_garbage),
        (60, expiry.trim_records),
        (backend.settings.orphan_scan_s, orphans.scan),
    ]
    chores = [every(interval_s, chore, backend) for interval_s, chore in turns]
    return Service(chores=[*chores, every(1, backend.outbox.relay)])
