"""Trees."""

from uuid import UUID

from fedgrove_api.auth.access import CurrentOperator, Grant, OwnTree, operator_router
from fedgrove_api.context import CurrentBackend, Limit
from fedgrove_api.operators.deletion import again_after_a_deadlock, erase_branch
from fedgrove_api.queries.trees import load_tree, page_of_trees
from fedgrove_backend.db.pool import one_row
from fedgrove_backend.federation import audit
from fedgrove_schema.leaf_api import Reply
from fedgrove_schema.operator_api import Named, Tree
from fedgrove_schema.problems import NameTaken

router = operator_router()


@router.post("/trees", status_code=201)
async def create_tree(
    body: Named, operator: CurrentOperator, backend: CurrentBackend
) -> Reply[Tree]:
    """Create a project, and become its owner. Its name must differ from your other trees'."""
    async with backend.outbox.transaction() as transaction:
        row = await transaction.sql.fetchrow(
            """
            WITH tree AS (
                INSERT INTO trees (name, owner_id) SELECT $1, $2 WHERE NOT EXISTS (
                    SELECT FROM trees JOIN roles ON tree_id = id
                    WHERE operator_id = $2 AND lower(name) = lower($1)
                )
                ON CONFLICT DO NOTHING RETURNING *
            ), member AS (INSERT INTO members SELECT id, owner_id, 'owner' FROM tree)
            SELECT *, 'owner' AS role FROM tree
            """,
            *(body.name, operator.id),
        )
        if row is None:
            raise NameTaken(f"There is already a tree {body.name!r}; choose another name.")
        await audit.record(transaction, row["id"], "tree.created", operator.id, name=body.name)
    return Reply(data=Tree(**row))


@router.get("/trees")
async def list_trees(
    operator: CurrentOperator,
    backend: CurrentBackend,
    limit: Limit = 100,
    before: UUID | None = None,
) -> Reply[list[Tree]]:
    """The trees in which the operator has a role, newest first."""
    return Reply(data=await page_of_trees(backend.pool, operator.id, limit, before))


@router.get("/trees/{tree_id}")
async def get_tree(tree: OwnTree, backend: CurrentBackend) -> Reply[Tree]:
    """One tree."""
    return Reply(data=await load_tree(backend.pool, tree.id, tree.role))


@router.delete("/trees/{tree_id}")
@again_after_a_deadlock
async def delete_tree(tree: OwnTree, backend: CurrentBackend) -> Reply[str]:
    """Delete a tree with all its branches. Only the audit log stays, for admins."""
    tree.require("owner")
    async with backend.outbox.transaction() as transaction:
        sql = transaction.sql
        row = await one_row(sql, "SELECT name FROM trees WHERE id = $1 FOR UPDATE", tree.id)
        query = "SELECT id FROM branches WHERE tree_id = $1 ORDER BY id FOR NO KEY UPDATE"
        for (branch_id,) in await sql.fetch(query, tree.id):
            await erase_branch(transaction, Grant(branch_id, tree.operator_id, tree.role))
        await audit.record(transaction, tree.id, "tree.deleted", tree.operator_id, name=row["name"])
        await sql.execute("DELETE FROM trees WHERE id = $1", tree.id)
    return Reply(data="deleted")
