"""Who an operator is, and what their role lets them do to a tree or a branch."""

from typing import Annotated, NamedTuple
from uuid import UUID

from fastapi import APIRouter, Depends, Request
from fastapi.security import HTTPBearer

from fedgrove_api.auth import keys
from fedgrove_api.auth.callers import Caller
from fedgrove_api.auth.sessions import CSRF_HEADER, SessionCookie, signed_in
from fedgrove_api.context import CurrentBackend, backend_of
from fedgrove_backend.db.pool import Queryable
from fedgrove_backend.http.routers import PREFIX, authenticating_route
from fedgrove_schema.members import ROLES, Role
from fedgrove_schema.problems import Forbidden, NotFound

_BEARER = HTTPBearer(scheme_name="operator", description="An API key.", auto_error=False)
_RANKS = list(ROLES)


class Grant(NamedTuple):
    """A tree or branch, and the operator's role in it."""

    id: UUID
    operator_id: UUID
    role: Role

    def allows(self, role: Role) -> bool:
        return _RANKS.index(self.role) >= _RANKS.index(role)

    def require(self, role: Role) -> None:
        if not self.allows(role):
            raise Forbidden(
                f"This needs the role {role!r} in the tree, and yours is {self.role!r}; ask one of "
                "its owners."
            )


async def tree_grant(database: Queryable, caller: Caller, tree_id: UUID, method: str) -> Grant:
    query = "SELECT role FROM roles WHERE tree_id = $1 AND operator_id = $2"
    role = await database.fetchval(query, tree_id, caller.id)
    return _granted("tree", tree_id, caller, role, method)


async def branch_grant(database: Queryable, caller: Caller, branch_id: UUID, method: str) -> Grant:
    query = """
        SELECT role FROM roles
        WHERE tree_id = (SELECT tree_id FROM branches WHERE id = $1) AND operator_id = $2
    """
    role = await database.fetchval(query, branch_id, caller.id)
    return _granted("branch", branch_id, caller, role, method)


def _granted(kind: str, place_id: UUID, caller: Caller, role: Role | None, method: str) -> Grant:
    if role is None:
        raise NotFound(f"There is no such {kind}; check its id.")
    grant = Grant(place_id, caller.id, role)
    # The method sets the least role, so a route that forgets to check is still closed to viewers.
    grant.require("viewer" if method == "GET" else "operator")
    return grant


async def _authenticate(request: Request) -> None:
    backend, bearer = await backend_of(request), await _BEARER(request)
    if bearer is None and CSRF_HEADER in request.headers:  # The dashboard's pages call the API too.
        cookie = SessionCookie(request, backend)
        caller = await signed_in(backend.pool, cookie)
        cookie.require_own_page()
    else:
        caller = await keys.identify(backend.pool, bearer.credentials if bearer else "")
    request.state.operator = caller


def operator_router(prefix: str = "", tag: str = "operator") -> APIRouter:
    """Return a router for operators. Its routes may take a `CurrentOperator`."""
    route = authenticating_route(_authenticate)
    return APIRouter(prefix=PREFIX + prefix, tags=[tag], route_class=route)


async def _operator(request: Request, _: Annotated[object, Depends(_BEARER)]) -> Caller:
    """Depending on `_BEARER` lists the scheme in the OpenAPI document."""
    caller: Caller = request.state.operator
    return caller


CurrentOperator = Annotated[Caller, Depends(_operator)]


async def _tree(
    tree_id: UUID, operator: CurrentOperator, backend: CurrentBackend, request: Request
) -> Grant:
    return await tree_grant(backend.pool, operator, tree_id, request.method)


async def _branch(
    branch_id: UUID, operator: CurrentOperator, backend: CurrentBackend, request: Request
) -> Grant:
    return await branch_grant(backend.pool, operator, branch_id, request.method)


#: The operator's grant for the tree or branch in the path. Only GET is open to a viewer.
OwnTree = Annotated[Grant, Depends(_tree)]
OwnBranch = Annotated[Grant, Depends(_branch)]
