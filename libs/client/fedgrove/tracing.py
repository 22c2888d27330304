"""Joins the traces of a program that has imported OpenTelemetry. In any other, it does nothing."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

lazy from opentelemetry import trace
lazy from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator


def _in_use() -> bool:
    return "opentelemetry.trace" in sys.modules


@contextmanager
def traced(name: str) -> Iterator[None]:
    if not _in_use():
        yield
        return

    # An error's message is left out, as it may quote the site's data.
    with trace.get_tracer("fedgrove").start_as_current_span(
        name, kind=trace.SpanKind.CLIENT, record_exception=False, set_status_on_exception=False
    ) as span:
        try:
            yield
        except Exception as error:
            span.set_attribute("error.type", type(error).__name__)
            span.set_status(trace.StatusCode.ERROR)
            raise


def trace_headers() -> dict[str, str]:
    """Return the trace's id for the server, and nothing else of the program's, such as baggage."""
    if not _in_use():
        return {}

    headers: dict[str, str] = {}
    TraceContextTextMapPropagator().inject(headers)
    headers.pop("tracestate", None)
    return headers
