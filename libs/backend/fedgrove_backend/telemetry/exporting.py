"""Starts and stops the export of traces and metrics."""

import contextlib
import threading
from collections.abc import Iterator

from fedgrove_backend.telemetry import signals
lazy from fedgrove_backend.telemetry import exporters  # The SDK is slow to import.

_FLUSH_S = 3


@contextlib.contextmanager
def exporting(service_name: str) -> Iterator[None]:
    """Export for the length of the block, and send what is left on leaving it."""
    signals.exported.update(filter(signals.is_wanted, ("traces", "metrics")))
    stops = exporters.start(service_name, signals.exported) if signals.exported else []
    try:
        yield
    finally:
        # These are daemon threads, so that a dead collector cannot hold up the exit.
        threads = [threading.Thread(target=stop, daemon=True) for stop in stops]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(_FLUSH_S / len(threads))
