"""The route by which a leaf takes an upload back."""

from fedgrove_api.context import CurrentBackend
from fedgrove_api.uploads.integrity import resend_key
from fedgrove_backend.federation import branches, open_lane
from fedgrove_backend.http.routers import CurrentLeaf, leaf_router
from fedgrove_schema.leaf_api import Reply, Withdrawal, Withdrawn

router = leaf_router()


@router.post("/file/withdraw")
async def withdraw(
    body: Withdrawal, leaf: CurrentLeaf, backend: CurrentBackend
) -> Reply[Withdrawn]:
    """Take an upload back, unless its round has closed. One still on its way will be rejected."""
    key = resend_key(leaf.id, "", body.timestamp)
    async with backend.outbox.transaction() as transaction:
        branch = await branches.lock(transaction, leaf.branch_id)
        upload = await transaction.sql.fetchrow(
            """
            SELECT u.id, CASE WHEN u.status = 'held' THEN lanes.status END AS lane_status
            FROM uploads u JOIN lanes ON lanes.id = lane_id WHERE resend_key = $1
            """,
            key,
        )
        if upload is None:
            query = "INSERT INTO withdrawals (resend_key) VALUES ($1) ON CONFLICT DO NOTHING"
            await transaction.sql.execute(query, key)
        elif upload["lane_status"] == "open":
            await open_lane.withdraw(transaction, branch, leaf.id)
        elif upload["lane_status"] in ("pending", "complete"):
            return Reply(data=Withdrawn(combined_as=upload["id"]))
    return Reply(data=Withdrawn(combined_as=None))
