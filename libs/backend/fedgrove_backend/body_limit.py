"""Bounds the bodies that FastAPI reads whole. Starlette's own limit does not answer in JSON."""

from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

#: A route that streams its body, and bounds it itself, sets this in its request's scope.
STREAMED = "fedgrove.streamed"


class BodyLimit:
    def __init__(self, app: ASGIApp, most_bytes: int) -> None:
        self._app, self._most_bytes = app, most_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        received = 0

        async def counted() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > self._most_bytes and STREAMED not in scope:
                raise HTTPException(413, f"The body is over {self._most_bytes} bytes; send less.")
            return message

        await self._app(scope, counted, send)
