"""Keeps one leaf from starving the rest, by limits on its requests to this process.

Requests are counted by their token, before it is checked. A refusal therefore costs no query, and
nobody can use up a leaf's allowance without its token.
"""

import asyncio
import time
from dataclasses import dataclass
from urllib.parse import parse_qs

from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from fedgrove_backend.http.protocol import ON_HANG_UP
from fedgrove_backend.http.responses import respond_to
from fedgrove_backend.settings import Settings
from fedgrove_schema.problems import OverLimit

#: A leaf that has been quiet may use this many seconds' worth of requests at once.
_BURST_S = 2
#: This is nginx's status for a client that has gone. It keeps the request out of the error rate.
_HUNG_UP = 499


@dataclass(slots=True)
class _Usage:
    #: The time at which the requests so far would have ended, had they come at the allowed rate.
    paid_at: float = 0
    requests: int = 0
    uploads: int = 0


class RateLimits:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app, self._settings = app, settings
        self._usages: dict[int, _Usage] = {}
        self._tidy_at = 0.0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not (token := _token(scope)):
            return await self._app(scope, receive, send)
        is_upload = scope["path"].endswith("/file/upload")
        try:
            usage = self._admit(hash(token), is_upload)
        except OverLimit as refusal:
            return await respond_to(refusal)(scope, receive, send)
        usage.requests += 1
        usage.uploads += is_upload
        try:
            if scope["method"] == "GET":
                await self._until_hang_up(scope, receive, send)
            else:
                await self._app(scope, receive, send)
        finally:
            usage.requests -= 1
            usage.uploads -= is_upload

    async def _until_hang_up(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Cancel a long poll whose client has gone, so that it stops counting against the leaf."""
        cutoff = asyncio.timeout(None)
        try:
            async with cutoff:
                scope[ON_HANG_UP] = lambda: cutoff.reschedule(0)
                await self._app(scope, receive, send)
        except TimeoutError:
            if not cutoff.expired():
                raise
            await Response(status_code=_HUNG_UP)(scope, receive, send)
        finally:
            del scope[ON_HANG_UP]

    def _admit(self, key: int, is_upload: bool) -> _Usage:
        settings, now = self._settings, time.monotonic()
        if now > self._tidy_at:
            self._usages = {k: u for k, u in self._usages.items() if u.requests or u.paid_at > now}
            self._tidy_at = now + _BURST_S
        usage = self._usages.get(key) or self._usages.setdefault(key, _Usage())
        if usage.paid_at > now + _BURST_S:
            raise _over(f"{settings.max_leaf_requests_per_s:g} requests a second")
        if usage.requests >= settings.max_leaf_requests:
            raise _over(f"{settings.max_leaf_requests} requests at once")
        if is_upload and usage.uploads >= settings.max_leaf_uploads:
            raise _over(f"{settings.max_leaf_uploads} uploads at once")
        usage.paid_at = max(usage.paid_at, now) + 1 / settings.max_leaf_requests_per_s
        return usage


def _token(scope: Scope) -> bytes:
    """Return a leaf's token, or else a download link's signature. Operators' keys have no colon."""
    if scope["path"].endswith("/v1/download"):
        query: str = scope["query_string"].decode("latin-1")
        return parse_qs(query).get("sig", [""])[-1].encode()
    for name, value in scope["headers"]:
        if name == b"authorization":
            return bytes(value.partition(b":")[2].strip())
    return b""


def _over(limit: str) -> OverLimit:
    return OverLimit(f"This leaf is over its limit of {limit}; slow down, and try again.")
