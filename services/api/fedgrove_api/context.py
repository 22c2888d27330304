"""The dependencies and query parameters that many routes take."""

from typing import Annotated

from fastapi import Depends, Query, Request

from fedgrove_backend.backend import Backend
from fedgrove_schema.leaf_api import MAX_WAIT_S
from fedgrove_schema.operator_api import MAX_PAGE


async def backend_of(request: Request) -> Backend:
    backend: Backend = request.app.state.backend
    return backend


async def _origin(request: Request) -> str:
    return ((await backend_of(request)).settings.public_url or str(request.base_url)).rstrip("/")


CurrentBackend = Annotated[Backend, Depends(backend_of)]
#: The URL at which callers reach the platform.
Origin = Annotated[str, Depends(_origin)]
Wait = Annotated[
    float, Query(ge=0, le=MAX_WAIT_S, description="Seconds to hold the request for an answer.")
]
Limit = Annotated[int, Query(ge=1, le=MAX_PAGE, description="The most items to return.")]
Position = Annotated[int, Query(ge=0, lt=2**63)]
