"""Records a span and metrics for each request.

FastAPI's own telemetry is not used, because it records paths and queries, which hold users' text.
"""

import logging
import time
from http import HTTPMethod

from opentelemetry import trace
from opentelemetry.context import Context
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fedgrove_backend.telemetry import metrics, round_traces, traces
from fedgrove_schema.leaf_api import RESULT_HEADER, ResultInfo

logger = logging.getLogger(__name__)

_PROBES = ("/healthz", "/readyz")
_UPLOAD = "/api/v1/file/upload"


class RequestTelemetry:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            await self._count_socket(scope, receive, send)
        elif scope["path"] in _PROBES:
            await self._app(scope, receive, send)
        else:
            with traces.span("HTTP", _caller(scope), kind=trace.SpanKind.SERVER) as span:
                request = _Request(scope, receive, send, span)
                try:
                    await self._app(scope, request.receive, request.send)
                except Exception:
                    # The 500 has been sent. Uvicorn would log this after the span had ended.
                    logger.exception("A request failed")
                finally:
                    request.finish()

    async def _count_socket(self, scope: Scope, receive: Receive, send: Send) -> None:
        accepted = False

        async def counting(message: Message) -> None:
            nonlocal accepted
            if message["type"] == "websocket.accept":
                accepted = True
                metrics.sockets.add(1)
            await send(message)

        try:
            await self._app(scope, receive, counting)
        finally:
            metrics.sockets.add(-accepted)


def _caller(scope: Scope) -> Context:
    """Join the caller's trace, unless that would let a caller switch the server's spans off."""
    context = traces.context_of(Headers(scope=scope).get("traceparent"))
    sampled = trace.get_current_span(context).get_span_context().trace_flags.sampled
    return context if sampled else Context()


class _Request:
    def __init__(self, scope: Scope, receive: Receive, send: Send, span: trace.Span) -> None:
        self._scope, self._receive, self._send, self._span = scope, receive, send, span
        self._began, self._status, self._received, self._sent = time.monotonic(), 500, 0, 0
        self._download: trace.Span | None = None

    async def receive(self) -> Message:
        message = await self._receive()
        self._received += len(message.get("body", b""))
        return message

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self._status, headers = message["status"], Headers(raw=message.get("headers", []))
            if described := headers.get(RESULT_HEADER):
                self._sent = int(headers.get("Content-Length", 0))
                result = ResultInfo.model_validate_json(described)
                self._download = traces.tracer.start_span(
                    "download",
                    round_traces.under_root(result.aggregation_id),
                    attributes={"fedgrove.bytes": self._sent},
                    links=[trace.Link(self._span.get_span_context())],
                )
        await self._send(message)

    def finish(self) -> None:
        method, route = self._scope["method"], getattr(self._scope.get("route"), "path", "")
        method = method if method in HTTPMethod.__members__ else "_OTHER"
        labels = {
            "http.request.method": method,
            "http.route": route,
            "http.response.status_code": self._status,
        }
        metrics.request_duration.record(time.monotonic() - self._began, labels)
        self._span.update_name(f"{method} {route}".strip())
        self._span.set_attributes(labels)
        if self._status >= 500:
            traces.mark_failed(self._span, str(self._status))
        if route == _UPLOAD:
            self._span.set_attribute("fedgrove.bytes", self._received)
            metrics.transferred.add(self._received, {"direction": "upload"})
        if self._download:
            self._download.end()
            metrics.transferred.add(self._sent, {"direction": "download"})
