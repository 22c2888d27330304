"""Who an operator is, and which trees and branches are theirs."""

from typing import Annotated, NamedTuple
from uuid import UUID

from fastapi import Depends
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from fedgrove_api.context import Servers
from fedgrove_backend.tokens import token_hash
from fedgrove_schema.problems import NotFound, Unauthorized

_BEARER = HTTPBearer(scheme_name="operator", description="An API key.", auto_error=False)


class Grant(NamedTuple):
    """A tree or branch that the operator may act on."""

    id: UUID
    operator_id: UUID


async def _operator(
    backend: Servers, bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(_BEARER)]
) -> UUID:
    operator_id: UUID | None = await backend.pool.fetchval(
        "SELECT operator_id FROM api_keys WHERE key_hash = $1",
        token_hash(bearer.credentials if bearer else ""),
    )
    if operator_id is None:
        raise Unauthorized("The API key is missing or wrong; send `Authorization: Bearer <key>`.")
    return operator_id


Operator = Annotated[UUID, Depends(_operator)]


async def _tree(tree_id: UUID, operator: Operator, backend: Servers) -> Grant:
    query = "SELECT 1 FROM trees WHERE id = $1 AND owner_id = $2"
    if not await backend.pool.fetchval(query, tree_id, operator):
        raise NotFound("There is no such tree; check its id.")
    return Grant(tree_id, operator)


async def _branch(branch_id: UUID, operator: Operator, backend: Servers) -> Grant:
    query = """
        SELECT 1 FROM branches b JOIN trees t ON t.id = b.tree_id
        WHERE b.id = $1 AND t.owner_id = $2
    """
    if not await backend.pool.fetchval(query, branch_id, operator):
        raise NotFound("There is no such branch; check its id.")
    return Grant(branch_id, operator)


OwnTree = Annotated[Grant, Depends(_tree)]
OwnBranch = Annotated[Grant, Depends(_branch)]
