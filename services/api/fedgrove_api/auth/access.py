"""Who an operator is, and what their role lets them do to a tree or a branch."""

from typing import Annotated, NamedTuple
from uuid import UUID

from fastapi import Depends, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from fedgrove_api.auth.sessions import CSRF_HEADER, SessionCookie
from fedgrove_api.context import CurrentBackend
from fedgrove_backend.auth.tokens import token_hash
from fedgrove_backend.db.pool import Queryable
from fedgrove_schema.accounts import ROLES, Role
from fedgrove_schema.problems import Forbidden, NotFound, Unauthorized

_BEARER = HTTPBearer(scheme_name="operator", description="An API key.", auto_error=False)
_RANKS = list(ROLES)
_LINK_VOUCHES_S = 15 * 60


class Caller(NamedTuple):
    id: UUID
    name: str
    is_admin: bool
    #: The hash of the session's token, for an operator who is in the dashboard.
    session: bytes | None = None
    #: The session began with a link so lately that the link still stands in for the password.
    by_link: bool = False

    def require_admin(self) -> None:
        if not self.is_admin:
            raise Forbidden("Only an admin can do this; ask one.")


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
    # By the method, so that a route that says nothing of roles is closed to viewers.
    grant.require("viewer" if method == "GET" else "operator")
    return grant


async def signed_in(database: Queryable, cookie: SessionCookie) -> Caller:
    row = await database.fetchrow(
        """
        SELECT o.id, o.name, is_admin, token_hash,
            by_link AND expires_at > now() + $2 * interval '1 s'
        FROM sessions JOIN operators o ON o.id = operator_id
        WHERE token_hash = $1 AND expires_at > now()
        """,
        *(token_hash(cookie.token), cookie.ttl_s - _LINK_VOUCHES_S),
    )
    if row is None:
        raise Unauthorized("You are signed out; sign in again.")
    return Caller(*row)


async def _operator(
    request: Request,
    backend: CurrentBackend,
    bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(_BEARER)],
) -> Caller:
    if bearer is None and CSRF_HEADER in request.headers:  # The dashboard's pages call the API too.
        cookie = SessionCookie(request, backend)
        caller = await signed_in(backend.pool, cookie)
        cookie.require_own_page()
        return caller
    row = await backend.pool.fetchrow(
        """
        WITH used AS (
            UPDATE api_keys SET last_used_at = now() WHERE key_hash = $1
            AND operator_id IS NOT NULL
            AND (last_used_at IS NULL OR last_used_at < now() - interval '1 minute')
        )
        SELECT o.id, o.name, is_admin FROM api_keys JOIN operators o ON o.id = operator_id
        WHERE key_hash = $1
        """,
        token_hash(bearer.credentials if bearer else ""),
    )
    if row is None:
        raise Unauthorized(
            "The API key is missing, wrong or revoked; send `Authorization: Bearer <key>`."
        )
    return Caller(*row)


CurrentOperator = Annotated[Caller, Depends(_operator)]


async def _tree(
    tree_id: UUID, operator: CurrentOperator, backend: CurrentBackend, request: Request
) -> Grant:
    return await tree_grant(backend.pool, operator, tree_id, request.method)


async def _branch(
    branch_id: UUID, operator: CurrentOperator, backend: CurrentBackend, request: Request
) -> Grant:
    return await branch_grant(backend.pool, operator, branch_id, request.method)


#: Of a tree that the operator is a member of. Reading needs a viewer, and all else an operator.
OwnTree = Annotated[Grant, Depends(_tree)]
OwnBranch = Annotated[Grant, Depends(_branch)]
