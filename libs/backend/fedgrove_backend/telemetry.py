"""Traces. Nothing is exported unless the standard `OTEL_*` variables name an endpoint."""

import os

from opentelemetry import propagate, trace
from opentelemetry.context import Context

tracer = trace.get_tracer("fedgrove")


def configure(service_name: str) -> None:
    endpoints = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
    if not any(map(os.environ.get, endpoints)):
        return
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import SpanLimits, TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    name = os.environ.get("OTEL_SERVICE_NAME", service_name)
    provider = TracerProvider(
        resource=Resource.create({"service.name": name}),
        span_limits=SpanLimits(max_links=1000),  # An aggregation links to each of its uploads.
    )
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)


def traceparent() -> str | None:
    """Return the current span's context, to store on a row or send in a message."""
    carrier: dict[str, str] = {}
    propagate.inject(carrier)
    return carrier.get("traceparent")


def context_of(parent: str | None) -> Context:
    return propagate.extract({"traceparent": parent} if parent else {}, Context())


def link_to(parent: str) -> trace.Link:
    return trace.Link(trace.get_current_span(context_of(parent)).get_span_context())
