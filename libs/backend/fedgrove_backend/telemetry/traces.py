"""Starts spans, and carries their context through rows and messages.

A span never holds what a leaf or an operator wrote, such as a name, a query or an error's message.
"""

import contextlib
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from opentelemetry.util.types import Attributes

from fedgrove_backend.telemetry import signals

tracer = trace.get_tracer("fedgrove")

_W3C = TraceContextTextMapPropagator()
_NO_SPAN = contextlib.nullcontext(trace.INVALID_SPAN)


def span(
    name: str,
    parent: Context | None = None,
    attributes: Attributes = None,
    links: Sequence[trace.Link] = (),
    kind: trace.SpanKind = trace.SpanKind.INTERNAL,
) -> AbstractContextManager[trace.Span]:
    """Trace a block. An error that ends it is recorded by its type alone."""
    if "traces" not in signals.exported:
        return _NO_SPAN
    return _current(tracer.start_span(name, parent, kind, attributes, links))


@contextlib.contextmanager
def _current(started: trace.Span) -> Iterator[trace.Span]:
    with trace.use_span(started, True, record_exception=False, set_status_on_exception=False):
        try:
            yield started
        except Exception as error:
            mark_failed(started, type(error).__name__)
            raise


def mark_failed(failed: trace.Span, cause: str) -> None:
    failed.set_attribute("error.type", cause)
    failed.set_status(trace.StatusCode.ERROR)


def traceparent() -> str | None:
    """Return the current span's context, to store on a row or send in a message."""
    carrier: dict[str, str] = {}
    if signals.exported:
        _W3C.inject(carrier)
    return carrier.get("traceparent")


def context_of(parent: str | None) -> Context:
    return _W3C.extract({"traceparent": parent}, Context()) if parent else Context()


def link_to(parent: str, attributes: Attributes = None) -> trace.Link:
    return trace.Link(trace.get_current_span(context_of(parent)).get_span_context(), attributes)
