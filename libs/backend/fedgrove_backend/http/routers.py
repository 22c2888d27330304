"""Routers whose routes check the caller's credential before they read the request's body.

FastAPI reads and parses a body before it runs a route's dependencies. A dependency alone would
therefore let anyone fill the server's memory, and would answer a bad credential with 422.
"""

from collections.abc import Awaitable, Callable, Coroutine
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer

from fedgrove_backend.auth.leaves import LeafAuth, LeafIdentity

PREFIX = "/api/v1"

_BEARER = HTTPBearer(
    scheme_name="leaf", description="`<leaf id>:<session token>`", auto_error=False
)


def authenticating_route(authenticate: Callable[[Request], Awaitable[None]]) -> type[APIRoute]:
    """Return a class of route that first calls `authenticate`, which raises to refuse a request."""

    class AuthenticatingRoute(APIRoute):
        def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
            handle = super().get_route_handler()

            async def authenticate_and_handle(request: Request) -> Response:
                await authenticate(request)
                return await handle(request)

            return authenticate_and_handle

    return AuthenticatingRoute


async def _authenticate_leaf(request: Request) -> None:
    auth: LeafAuth = request.app.state.leaf_auth
    bearer = await _BEARER(request)
    request.state.leaf = await auth.identify(bearer.credentials if bearer else "")


def leaf_router(prefix: str = "") -> APIRouter:
    """Return a router for leaves. Its routes may take a `CurrentLeaf`."""
    route = authenticating_route(_authenticate_leaf)
    return APIRouter(prefix=PREFIX + prefix, tags=["leaf"], route_class=route)


async def _current_leaf(request: Request, _: Annotated[object, Depends(_BEARER)]) -> LeafIdentity:
    """Depending on `_BEARER` lists the scheme in the OpenAPI document."""
    leaf: LeafIdentity = request.state.leaf
    return leaf


CurrentLeaf = Annotated[LeafIdentity, Depends(_current_leaf)]
