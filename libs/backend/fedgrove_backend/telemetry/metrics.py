"""Every metric. A label takes its values from a short, fixed list, and never from a request."""

from collections.abc import Callable, Iterable

from opentelemetry import metrics
from opentelemetry.metrics import Histogram, Observation

_meter = metrics.get_meter("fedgrove")
#: The buckets run from a toy model's round to a day's training.
_SECONDS = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000, 3000, 10_000, 30_000, 100_000)


def _times(name: str, description: str) -> Histogram:
    return _meter.create_histogram(
        name, "s", description, explicit_bucket_boundaries_advisory=_SECONDS
    )


round_duration = _times("fedgrove.round.duration", "From a round's first upload to its outcome.")
straggler_wait = _times("fedgrove.round.straggler_wait", "From a first upload to the lane's close.")
queue_lag = _times("fedgrove.queue.lag", "From a lane's close until a worker begins on it.")
aggregation_duration = _times("fedgrove.aggregation.duration", "A worker's time on a lane.")
request_duration = _times("http.server.request.duration", "A request's time, long polls included.")

rounds = _meter.create_counter("fedgrove.rounds", "{round}", "Rounds that ended, by status.")
refusals = _meter.create_counter("fedgrove.refusals", "{round}", "Refused rounds, by reason.")
transferred = _meter.create_counter("fedgrove.transferred", "By", "Uploads and downloads.")
swept = _meter.create_counter("fedgrove.swept_objects", "{object}", "Deleted objects, by kind.")
sockets = _meter.create_up_down_counter("fedgrove.sockets", "{socket}", "Open websockets.")


def gauge(
    name: str, unit: str, description: str, read: Callable[[], Iterable[Observation]]
) -> None:
    """Report what `read` returns at each export. It is called on the exporter's thread."""
    _meter.create_observable_gauge(name, [lambda _: read()], unit, description)
