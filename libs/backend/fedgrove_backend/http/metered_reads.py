"""Limits the size of each socket read, so that memory does not grow with the connections.

Left alone, the event loop reads 256 KB from every ready socket before any request is looked at.
"""

import asyncio
from typing import Any

from fedgrove_backend.http.protocol import LimitedProtocol
from fedgrove_backend.settings import Settings

#: All connections share this buffer, because the parser copies what it keeps.
_BUFFER = memoryview(bytearray(512 * 1024))
_CROWD = 32
#: With many connections, a read is just large enough for the headers or one piece of a body.
_FIRST_READ, _LATER_READ = _BUFFER[: 8 * 1024], _BUFFER[: 256 * 1024]


class MeteredProtocol(asyncio.BufferedProtocol):
    """This wraps the protocol, because uvloop gives no buffer to an `asyncio.Protocol`."""

    def __init__(self, settings: Settings, **uvicorns: Any) -> None:
        self._http = LimitedProtocol(settings, **uvicorns)

    def get_buffer(self, sizehint: int) -> memoryview:
        if len(self._http.connections) <= _CROWD:
            return _BUFFER
        return _LATER_READ if self._is_in_a_body() else _FIRST_READ

    def buffer_updated(self, nbytes: int) -> None:
        http = self._http
        http.data_received(_BUFFER[:nbytes])
        if self._is_in_a_body() and http.cycle.body and not http.cycle.response_complete:
            http.flow.pause_reading()  # Reading resumes when the route asks for more.

    def _is_in_a_body(self) -> bool:
        return self._http.cycle is not None and self._http.cycle.more_body

    def connection_made(self, transport: Any) -> None:
        self._http.connection_made(transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._http.connection_lost(exc)

    def pause_writing(self) -> None:
        self._http.pause_writing()

    def resume_writing(self) -> None:
        self._http.resume_writing()
