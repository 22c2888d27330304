"""A round's trace id is its aggregation id, so any process can add a span to it."""

from collections.abc import Sequence
from contextvars import ContextVar
from uuid import UUID

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.util.types import Attributes

from fedgrove_backend.telemetry.traces import tracer

#: While a round's root span is being started, this tells the id generator which round it is.
rooting: ContextVar[UUID | None] = ContextVar("rooting", default=None)


def root_span_id(aggregation_id: UUID) -> int:
    return aggregation_id.int >> 64


def start_root(aggregation_id: UUID, start_ns: int, attributes: Attributes = None) -> trace.Span:
    token = rooting.set(aggregation_id)
    try:
        return tracer.start_span("round", Context(), attributes=attributes, start_time=start_ns)
    finally:
        rooting.reset(token)


def under_root(aggregation_id: UUID) -> Context:
    """Return the parent for a span of the round."""
    # This span is never ended, and so never exported. It only supplies the sampler's decision.
    root = start_root(aggregation_id, 0).get_span_context()
    return trace.set_span_in_context(trace.NonRecordingSpan(root), Context())


def add_past_span(
    name: str, parent: Context, start_ns: int, end_ns: int, links: Sequence[trace.Link] = ()
) -> None:
    tracer.start_span(name, parent, links=links, start_time=start_ns).end(end_ns)
