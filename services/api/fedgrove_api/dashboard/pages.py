"""What every page has in common: its visitor, its headers, its template and its failures."""

import asyncio
import re
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any
from urllib.parse import urlencode

import jinja2
from fastapi import APIRouter, Depends, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.routing import APIRoute

from fedgrove_api.auth.callers import Caller
from fedgrove_api.auth.sessions import CSRF_HEADER, SessionCookie, signed_in
from fedgrove_api.context import CurrentBackend
from fedgrove_api.dashboard import assets, wording
from fedgrove_backend.backend import Backend
from fedgrove_backend.http.responses import as_problem, respond_to_error
from fedgrove_backend.http.routers import PREFIX
from fedgrove_schema.problems import NotFound, Problem, Unauthorized

_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "cache-control": "no-store",
    "cross-origin-opener-policy": "same-origin",
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
}

_DOWNLOAD = re.compile(r"(/result\.npz|\.csv)(?=\?|$)")

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals |= {"api": PREFIX, "static": f"/static/{assets.VERSION}"}
_TEMPLATES.filters |= wording.FILTERS


class Unchanged(Exception):
    """The browser's copy of a live page is up to date."""


@dataclass(frozen=True)
class Page:
    request: Request
    backend: Backend
    #: The template's variables that every page has, beside those that its route passes.
    shared: dict[str, Any]

    async def render(self, template: str, status: int = 200, /, **values: object) -> HTMLResponse:
        values = {"path": self.request.url.path, "url_with": self.url_with} | self.shared | values
        # Rendering runs in a thread, so that a long page does not block leaves' requests.
        text = await asyncio.to_thread(lambda: _TEMPLATES.get_template(template).render(values))
        return HTMLResponse(text, status)

    def url_with(self, suffix: str = "", /, **changed: object) -> str:
        query = {**self.request.query_params, **changed}
        given = urlencode({name: value for name, value in query.items() if value})
        return f"{self.request.url.path}{suffix}{'?' if given else ''}{given}"


@dataclass(frozen=True)
class Visit(Page):
    caller: Caller


async def _page(request: Request, backend: CurrentBackend) -> Page:
    return Page(request, backend, {"csrf": SessionCookie(request, backend).csrf_token})


AnyPage = Annotated[Page, Depends(_page)]


async def _visit(page: AnyPage) -> Visit:
    caller = await signed_in(page.backend.pool, SessionCookie(page.request, page.backend))
    return Visit(page.request, page.backend, page.shared | {"me": caller}, caller)


SignedIn = Annotated[Visit, Depends(_visit)]


class _PageRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def respond(request: Request) -> Response:
            try:
                response = await handle(request)
            except Unchanged:
                response = Response(status_code=204)
            except (Problem, RequestValidationError, OSError) as error:
                # A page's script expects the API's JSON error, and not a page.
                if CSRF_HEADER in request.headers or request.method != "GET":
                    raise
                response = await _explain(request, error)
            response.headers.update(_HEADERS)
            return response

        return respond


async def not_found(request: Request, error: Exception) -> Response:
    """Answer an unknown path with a page if a person typed it, and otherwise as the API does."""
    if request.url.path.startswith("/api/") or "text/html" not in request.headers.get("accept", ""):
        return await respond_to_error(request, error)
    response = await _explain(request, NotFound("There is no page at this address; check it."))
    response.headers.update(_HEADERS)
    return response


async def _explain(request: Request, error: Exception) -> Response:
    page = await _page(request, request.app.state.backend)
    if isinstance(error, Unauthorized):
        # After the sign-in, a download's own page is a better place to be than the sign-in page.
        wanted = _DOWNLOAD.sub("", page.url_with(), 1)
        query = "" if wanted == "/" else f"?{urlencode({'next': wanted})}"
        return RedirectResponse(f"/sign-in{query}", 303)
    problem = as_problem(error)
    assert problem
    return await page.render("error.html", problem.status, problem=problem)


page_router = partial(APIRouter, route_class=_PageRoute, include_in_schema=False)
