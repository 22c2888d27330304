"""The routes that create, list and delete branches."""

from uuid import UUID, uuid4

from fedgrove_api.auth.access import CurrentOperator, OwnBranch, OwnTree, operator_router
from fedgrove_api.context import CurrentBackend, Limit
from fedgrove_api.operators.deletion import again_after_a_deadlock, erase_branch
from fedgrove_api.operators.quorums import with_quorum
from fedgrove_api.operators.saving import check_operations
from fedgrove_api.paging import newest_first
from fedgrove_api.queries.branches import load_branch
from fedgrove_backend.federation import audit
from fedgrove_schema.leaf_api import Reply
from fedgrove_schema.operator_api import Branch, NewBranch
from fedgrove_schema.problems import NameTaken

router = operator_router()


@router.post("/trees/{tree_id}/branches", status_code=201)
async def create_branch(body: NewBranch, tree: OwnTree, backend: CurrentBackend) -> Reply[Branch]:
    """Create a federation. Its run is stopped until it is started."""
    check_operations(body.service)
    async with backend.outbox.transaction() as transaction:
        service = await with_quorum(transaction, branch_id := uuid4(), body.service)
        row = await transaction.sql.fetchrow(
            """
            INSERT INTO branches (id, tree_id, name, service, model_config)
            VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING RETURNING *
            """,
            *(branch_id, tree.id, body.name, service, body.shared_config or {}),
        )
        if row is None:
            raise NameTaken(f"The tree already has a branch {body.name!r}; choose another name.")
        branch = Branch(**row)
        detail = {"name": body.name, "service": service.model_dump()}
        await audit.record(transaction, branch.id, "branch.created", tree.operator_id, **detail)
    return Reply(data=branch)


@router.get("/trees/{tree_id}/branches")
async def list_branches(
    tree: OwnTree, backend: CurrentBackend, limit: Limit = 100, before: UUID | None = None
) -> Reply[list[Branch]]:
    """A tree's branches, newest first."""
    select = "SELECT * FROM branches WHERE tree_id = $1"
    rows = await newest_first(backend.pool, "branches", select, tree.id, limit, before)
    return Reply(data=[Branch(**row) for row in rows])


@router.get("/branches")
async def list_all_branches(
    operator: CurrentOperator,
    backend: CurrentBackend,
    limit: Limit = 100,
    before: UUID | None = None,
) -> Reply[list[Branch]]:
    """The branches of all the operator's trees, newest first."""
    select = """
        SELECT * FROM branches WHERE tree_id IN (SELECT tree_id FROM roles WHERE operator_id = $1)
    """
    rows = await newest_first(backend.pool, "branches", select, operator.id, limit, before)
    return Reply(data=[Branch(**row) for row in rows])


@router.get("/branches/{branch_id}")
async def get_branch(branch: OwnBranch, backend: CurrentBackend) -> Reply[Branch]:
    """One branch, with its settings and its run."""
    return Reply(data=await load_branch(backend.pool, branch.id))


@router.delete("/branches/{branch_id}")
@again_after_a_deadlock
async def delete_branch(branch: OwnBranch, backend: CurrentBackend) -> Reply[str]:
    """Delete a branch with its leaves, uploads, results and metrics. Its audit entries stay."""
    branch.require("owner")
    async with backend.outbox.transaction() as transaction:
        await erase_branch(transaction, branch)
    return Reply(data="deleted")
