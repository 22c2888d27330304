"""Sets up the OpenTelemetry SDK. Its exporters work on their own threads, with bounded queues."""

import os
import uuid
from collections.abc import Callable, Collection
from importlib.metadata import version
from typing import Any

from opentelemetry import metrics, trace
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.sdk.trace.sampling import Sampler, SamplingResult

from fedgrove_backend.telemetry.round_traces import root_span_id, rooting

#: A round's span links to each of its uploads, which would pass the default limit of 128.
_MOST_LINKS = 10_000


def start(service_name: str, signals: Collection[str]) -> list[Callable[[], object]]:
    """Return the calls that flush and stop the exporters."""
    ours = {
        "service.name": service_name,
        "service.version": version("fedgrove"),
        # Without an instance id, replicas' counters would overwrite each other.
        "service.instance.id": str(uuid.uuid4()),
    }
    resource = Resource.create(ours).merge(OTELResourceDetector().detect())
    stops: list[Callable[[], object]] = []
    if "traces" in signals:
        chosen_limit = os.environ.get("OTEL_SPAN_LINK_COUNT_LIMIT")
        traces = TracerProvider(
            resource=resource,
            shutdown_on_exit=False,
            id_generator=_RoundIds(),
            span_limits=SpanLimits(max_links=None if chosen_limit else _MOST_LINKS),
        )
        traces.sampler = _EvenSampler(traces.sampler)
        traces.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        trace.set_tracer_provider(traces)
        stops.append(traces.shutdown)
    if "metrics" in signals:
        reader = PeriodicExportingMetricReader(OTLPMetricExporter())
        meters = MeterProvider([reader], resource, shutdown_on_exit=False)
        metrics.set_meter_provider(meters)
        stops.append(meters.shutdown)
    return stops


class _RoundIds(RandomIdGenerator):
    def generate_trace_id(self) -> int:
        aggregation_id = rooting.get()
        return aggregation_id.int if aggregation_id else super().generate_trace_id()

    def generate_span_id(self) -> int:
        aggregation_id = rooting.get()
        return root_span_id(aggregation_id) if aggregation_id else super().generate_span_id()


class _EvenSampler(Sampler):
    """Mixes a trace id's halves. Ratio samplers read the low half, where a UUID has fixed bits."""

    def __init__(self, chosen: Sampler) -> None:
        self._chosen = chosen

    def should_sample(
        self, parent_context: Context | None, trace_id: int, *rest: Any, **named: Any
    ) -> SamplingResult:
        mixed = trace_id ^ trace_id >> 64
        return self._chosen.should_sample(parent_context, mixed, *rest, **named)

    def get_description(self) -> str:
        return self._chosen.get_description()
