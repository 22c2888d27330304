"""A branch's leaves."""

from uuid import UUID

from fastapi import APIRouter

from fedgrove_api.context import PREFIX, Limit, Origin, Servers
from fedgrove_api.operators.access import OwnBranch
from fedgrove_api.operators.paging import newest_first
from fedgrove_backend import audit
from fedgrove_backend.database import one_row
from fedgrove_backend.tokens import new_token, token_hash
from fedgrove_schema.leaf_api import Reply
from fedgrove_schema.operator_api import Leaf, LeafCredentials, Named

router = APIRouter(prefix=PREFIX, tags=["operator"])


@router.post("/branches/{branch_id}/leaves", status_code=201)
async def create_leaf(
    body: Named, branch: OwnBranch, backend: Servers, origin: Origin
) -> Reply[LeafCredentials]:
    """Add a site. The reply is its credentials file, and cannot be had again."""
    token = new_token()
    async with backend.outbox.transaction() as transaction:
        row = await one_row(
            transaction.sql,
            """
            WITH leaf AS (
                INSERT INTO leaves (branch_id, name, token_hash) VALUES ($1, $2, $3) RETURNING *
            )
            SELECT leaf.id, leaf.name, branch_id, tree_id, owner_id
            FROM leaf JOIN branches b ON b.id = branch_id JOIN trees t ON t.id = tree_id
            """,
            *(branch.id, body.name, token_hash(token)),
        )
        leaf = LeafCredentials(session_token=token, url=origin, **row)
        await audit.record(
            transaction,
            branch.id,
            "leaf.created",
            branch.operator_id,
            leaf_id=leaf.id,
            name=leaf.name,
        )
    return Reply(data=leaf)


@router.get("/branches/{branch_id}/leaves")
async def list_leaves(
    branch: OwnBranch, backend: Servers, limit: Limit = 100, before: UUID | None = None
) -> Reply[list[Leaf]]:
    """The leaves, newest first, with when each was last seen and how many rounds it missed."""
    select = """
        SELECT leaves.*, EXISTS (
            SELECT FROM lanes JOIN uploads u ON u.lane_id = lanes.id
            WHERE lanes.branch_id = $1 AND lanes.status = 'open'
            AND u.leaf_id = leaves.id AND u.status = 'held' AND u.expires_at > now()
        ) AS uploaded
        FROM leaves WHERE branch_id = $1
    """
    rows = await newest_first(backend.pool, "leaves", select, branch.id, limit, before)
    return Reply(data=[Leaf(**row) for row in rows])
