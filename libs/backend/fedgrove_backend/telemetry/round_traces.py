"""A round's trace has its aggregation's id, so any process can add to it and anyone can find it."""

from collections.abc import Sequence
from contextvars import ContextVar
from uuid import UUID

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.util.types import Attributes

from fedgrove_backend.telemetry.traces import tracer

#: Set while a round's root span is being made, for the generator of ids.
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
    # A span that is never ended is never exported. This one brings the sampler's decision.
    root = start_root(aggregation_id, 0).get_span_context()
    return trace.set_span_in_context(trace.NonRecordingSpan(root), Context())


def add_past_span(
    name: str, parent: Context, start_ns: int, end_ns: int, links: Sequence[trace.Link] = ()
) -> None:
    tracer.start_span(name, parent, links=links, start_time=start_ns).end(end_ns)
