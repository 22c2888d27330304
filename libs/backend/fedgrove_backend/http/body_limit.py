"""Limits the size, number and silence of the JSON bodies that FastAPI reads whole.

FastAPI's own `max_body_size` answers in plain text, and every error here must be JSON.
"""

import asyncio

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fedgrove_backend.http.json_limits import check_json
from fedgrove_backend.settings import Settings
from fedgrove_schema.problems import OverLimit, Stalled, TooLarge

#: A route that streams its body, and bounds it itself, sets this in its request's scope.
STREAMED = "fedgrove.streamed"

#: A process buffers at most this many bodies of the largest size. Small bodies are exempt.
_LARGEST_AT_ONCE, _SMALL_BYTES = 8, 64 * 1024


class BodyLimit:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app, self._settings = app, settings
        self._held_bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        body, whole = bytearray(), False

        async def bounded() -> Message:
            nonlocal whole
            if whole or STREAMED in scope:
                return await receive()
            self._check_size(int(dict(scope["headers"]).get(b"content-length", 0)))
            message = await self._next(receive)
            body.extend(piece := message.get("body", b""))
            self._held_bytes += len(piece)
            self._check_size(len(body))
            self._check_room(len(body))
            if (whole := not message.get("more_body")) and body:
                check_json(body, self._settings)
            return message

        try:
            await self._app(scope, bounded, send)
        finally:
            self._held_bytes -= len(body)
            body.clear()

    async def _next(self, receive: Receive) -> Message:
        try:
            async with asyncio.timeout(self._settings.stalled_upload_s):
                return await receive()
        except TimeoutError:
            raise Stalled("The request stalled; send it again.") from None

    def _check_size(self, size: int) -> None:
        if size > (most := self._settings.max_json_bytes):
            raise TooLarge(f"The body is over the limit of {most} bytes; send less.")

    def _check_room(self, size: int) -> None:
        room = _LARGEST_AT_ONCE * self._settings.max_json_bytes
        if size > _SMALL_BYTES and self._held_bytes > room:
            raise OverLimit("Too many large requests are arriving at once; try again shortly.")
