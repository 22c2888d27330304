"""Extends uvicorn's HTTP protocol with a limit on headers and with timeouts for silence.

Uvicorn's fast parser has no limit on headers, and no timeout but that between two requests.
"""

from collections.abc import Callable
from typing import Any

from uvicorn.protocols.http.flow_control import HIGH_WATER_LIMIT
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from fedgrove_backend.http.responses import respond_to
from fedgrove_backend.settings import Settings
from fedgrove_schema.problems import HeadersTooLarge, Malformed, Problem, Stalled

#: Under this key, a request's scope may hold a function to call if the client disconnects.
ON_HANG_UP = "fedgrove.on_hang_up"
#: The connection stays open this long after a refusal, so that a client can read it.
_LINGER_S = 2


class LimitedProtocol(HttpToolsProtocol):
    def __init__(self, settings: Settings, **uvicorns: Any) -> None:
        super().__init__(**uvicorns)
        self._most_bytes, self._stalled_s = settings.max_header_bytes, settings.stalled_upload_s
        #: The bytes received since the parser last completed the headers or a piece of body.
        self._unparsed_bytes = 0
        self._moved_at = self.loop.time()
        self._blocked_at: float | None = None
        self._reading_head = False
        self._refusal: Problem | None = None
        self._timer = self.loop.call_later(self._stalled_s / 4, self._check_progress)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        if self._answering() and (hook := self._hang_up_hook()):
            hook()
        super().connection_lost(exc)

    def handle_websocket_upgrade(self) -> None:
        self._timer.cancel()
        super().handle_websocket_upgrade()

    def data_received(self, data: bytes | memoryview) -> None:
        if self._refusal:
            return
        self._unparsed_bytes += len(data)
        super().data_received(data)
        if self._unparsed_bytes > self._most_bytes and not self._refusal:
            self._refuse(self._too_large())

    def on_message_begin(self) -> None:
        self._reading_head = True
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        size = len(self.url) + sum(len(name) + len(value) + 4 for name, value in self.headers)
        if size > self._most_bytes:
            self._refusal = self._too_large()
            raise self._refusal  # The parser stops, and uvicorn calls `send_400_response`.
        self._reading_head, self._unparsed_bytes = False, 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._unparsed_bytes, self._moved_at = 0, self.loop.time()
        if len(body) > HIGH_WATER_LIMIT and not self.cycle.body:
            # Uvicorn copies a chunk into a bytearray and out again, but passes bytes on whole.
            self.cycle.body = b""  # type: ignore[assignment]
        super().on_body(body)

    def on_response_complete(self) -> None:
        self._moved_at = self.loop.time()
        super().on_response_complete()

    def pause_writing(self) -> None:
        self._blocked_at = self.loop.time()
        super().pause_writing()

    def resume_writing(self) -> None:
        self._blocked_at, self._moved_at = None, self.loop.time()
        super().resume_writing()

    def send_400_response(self, msg: str) -> None:
        self._refuse(self._refusal or Malformed("This is not a valid HTTP request; check the URL."))

    def _answering(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    def _hang_up_hook(self) -> Callable[[], None] | None:
        scope: Any = self.cycle.scope
        hook: Callable[[], None] | None = scope.get(ON_HANG_UP)
        return hook

    def _too_large(self) -> Problem:
        return HeadersTooLarge(
            f"The URL and headers are over the limit of {self._most_bytes} bytes; send less."
        )

    def _check_progress(self) -> None:
        self._timer = self.loop.call_later(self._stalled_s / 4, self._check_progress)
        long_ago = self.loop.time() - self._stalled_s
        if self._blocked_at is not None:
            if self._blocked_at < long_ago:
                self.transport.abort()
        elif self._moved_at < long_ago and not self._answering():
            if self._reading_head:
                self._refuse(Stalled("The request's headers stalled; send it again."))
            else:
                self.transport.abort()

    def _refuse(self, problem: Problem) -> None:
        self._refusal = problem
        self._timer.cancel()
        if self._answering():  # The client would take a refusal for the answer to that request.
            self.transport.abort()
            return
        response = respond_to(problem)
        headers = [b"%s: %s\r\n" % header for header in response.raw_headers]
        ending = [b"connection: close\r\n\r\n", response.body]
        self.transport.write(b"".join([STATUS_LINE[problem.status], *headers, *ending]))
        self._timer = self.loop.call_later(_LINGER_S, self.transport.abort)
