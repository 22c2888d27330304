"""Reads a proxied request to its end before answering it.

A proxy that is answered early hangs up on a leaf that is still sending, so the leaf would see a
broken connection, and never the 409, the 413 or the 201 of a re-send.
"""

import asyncio
import contextlib

from starlette.types import ASGIApp, Message, Receive, Scope, Send

_SILENCE_S, _LONGEST_S = 10, 3600
_PROXY_HEADERS = (b"x-forwarded-for", b"forwarded", b"via")


class DrainForProxies:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        has_body = scope.get("method") in ("POST", "PUT", "PATCH")
        if not (has_body and any(name in _PROXY_HEADERS for name, _ in scope["headers"])):
            await self._app(scope, receive, send)
            return
        unread = True

        async def noting() -> Message:
            nonlocal unread
            message = await receive()
            unread = message.get("more_body", False)
            return message

        async def draining(message: Message) -> None:
            if unread and message["type"] == "http.response.start":
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_LONGEST_S):
                        while unread:
                            await asyncio.wait_for(noting(), _SILENCE_S)
            await send(message)

        await self._app(scope, noting, draining)
