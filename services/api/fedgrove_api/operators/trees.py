"""Trees."""

from uuid import UUID

from fastapi import APIRouter

from fedgrove_api.context import PREFIX, Limit, Servers
from fedgrove_api.operators.access import Operator, OwnTree
from fedgrove_api.operators.paging import newest_first
from fedgrove_backend.database import one_row
from fedgrove_schema.leaf_api import Reply
from fedgrove_schema.operator_api import Named, Tree

router = APIRouter(prefix=PREFIX, tags=["operator"])


@router.post("/trees", status_code=201)
async def create_tree(body: Named, operator: Operator, backend: Servers) -> Reply[Tree]:
    """Create a project."""
    row = await one_row(
        backend.pool,
        "INSERT INTO trees (name, owner_id) VALUES ($1, $2) RETURNING *",
        body.name,
        operator,
    )
    return Reply(data=Tree(**row))


@router.get("/trees")
async def list_trees(
    operator: Operator, backend: Servers, limit: Limit = 100, before: UUID | None = None
) -> Reply[list[Tree]]:
    """The operator's trees, newest first."""
    select = "SELECT * FROM trees WHERE owner_id = $1"
    rows = await newest_first(backend.pool, "trees", select, operator, limit, before)
    return Reply(data=[Tree(**row) for row in rows])


@router.get("/trees/{tree_id}")
async def get_tree(tree: OwnTree, backend: Servers) -> Reply[Tree]:
    """One tree."""
    row = await one_row(backend.pool, "SELECT * FROM trees WHERE id = $1", tree.id)
    return Reply(data=Tree(**row))
