"""Traces and metrics. Nothing is exported unless the standard `OTEL_*` variables name an endpoint.

Nothing that a leaf or an operator wrote goes into either: no names, queries or errors' messages.
"""

import contextlib
import logging
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from opentelemetry.util.types import Attributes

lazy from fedgrove_backend.telemetry import exporters

logger = logging.getLogger(__name__)

tracer = trace.get_tracer("fedgrove")
#: The signals that this process exports: "traces", "metrics", both or, as a rule, neither.
signals: set[str] = set()

_W3C = TraceContextTextMapPropagator()
_NO_SPAN = contextlib.nullcontext(trace.INVALID_SPAN)
_FLUSH_S = 3


@contextlib.contextmanager
def exporting(service_name: str) -> Iterator[None]:
    """Export for the length of the block, and send what is left on leaving it."""
    signals.update(filter(_is_wanted, ("traces", "metrics")))
    stops: Sequence[Callable[[], object]] = ()
    if signals:
        stops = exporters.start(service_name, signals)
    try:
        yield
    finally:
        # On threads that can be left behind, so that a dead collector does not hold up the exit.
        threads = [threading.Thread(target=stop, daemon=True) for stop in stops]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(_FLUSH_S / len(threads))


def _is_wanted(signal: str) -> bool:
    def option(name: str) -> str:
        own, shared = f"OTEL_EXPORTER_OTLP_{signal.upper()}_{name}", f"OTEL_EXPORTER_OTLP_{name}"
        return (os.environ.get(own) or os.environ.get(shared, "")).strip().lower()

    exporter = os.environ.get(f"OTEL_{signal.upper()}_EXPORTER", "").strip().lower()
    disabled = os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"
    if disabled or exporter == "none" or not option("ENDPOINT"):
        return False
    over_http = option("ENDPOINT").startswith(("http://", "https://"))
    if over_http and exporter in ("", "otlp") and option("PROTOCOL") in ("", "http/protobuf"):
        return True
    logger.error(
        "No %s are exported: Fedgrove sends OTLP as http/protobuf only, to an endpoint like "
        "http://collector:4318; check the OTEL_* variables.",
        signal,
    )
    return False


def span(
    name: str,
    parent: Context | None = None,
    attributes: Attributes = None,
    links: Sequence[trace.Link] = (),
    kind: trace.SpanKind = trace.SpanKind.INTERNAL,
) -> AbstractContextManager[trace.Span]:
    """Trace a block. An error that ends it is recorded by its type alone."""
    if "traces" not in signals:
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
    if signals:
        _W3C.inject(carrier)
    return carrier.get("traceparent")


def context_of(parent: str | None) -> Context:
    return _W3C.extract({"traceparent": parent}, Context()) if parent else Context()


def link_to(parent: str, attributes: Attributes = None) -> trace.Link:
    return trace.Link(trace.get_current_span(context_of(parent)).get_span_context(), attributes)
