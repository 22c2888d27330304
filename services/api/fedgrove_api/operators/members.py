"""Who has which role in a tree."""

from uuid import UUID

from fedgrove_api.auth.access import CurrentOperator, Grant, OwnTree, operator_router
from fedgrove_api.auth.passwords import login_of
from fedgrove_api.context import CurrentBackend
from fedgrove_api.queries.trees import members_of
from fedgrove_backend.db.pool import one_row
from fedgrove_backend.events.outbox import Transaction
from fedgrove_backend.federation import audit
from fedgrove_schema.leaf_api import Reply
from fedgrove_schema.members import Member, Membership
from fedgrove_schema.problems import Conflict, Invalid

router = operator_router("/trees/{tree_id}/members", tag="accounts")


@router.get("")
async def list_members(tree: OwnTree, backend: CurrentBackend) -> Reply[list[Member]]:
    """All the members, newest first. Admins own the tree without being listed."""
    return Reply(data=await members_of(backend.pool, tree.id))


@router.put("")
async def set_member(
    body: Membership, tree: OwnTree, operator: CurrentOperator, backend: CurrentBackend
) -> Reply[Member]:
    """Give an account a role in the tree, in place of any that it had."""
    tree.require("owner")
    operator.require_proof()
    async with backend.outbox.transaction() as transaction:
        query = "SELECT id, name FROM operators WHERE login = $1"
        row = await transaction.sql.fetchrow(query, login_of(body.name))
        if row is None:
            raise Invalid(f"There is no account {body.name!r}; an admin can create it.")
        member = Member(**row, role=body.role)
        if member.role != "owner":
            await _keep_an_owner(transaction, tree, member.id)
        await transaction.sql.execute(
            """
            INSERT INTO members (tree_id, operator_id, role) VALUES ($1, $2, $3)
            ON CONFLICT (tree_id, operator_id) DO UPDATE SET role = excluded.role
            """,
            *(tree.id, member.id, member.role),
        )
        await _audit(transaction, tree, "member.set", member)
    return Reply(data=member)


@router.delete("/{account_id}")
async def remove_member(account_id: UUID, tree: OwnTree, backend: CurrentBackend) -> Reply[str]:
    """Take an account's role away."""
    tree.require("owner")
    async with backend.outbox.transaction() as transaction:
        await _keep_an_owner(transaction, tree, account_id)
        row = await one_row(
            transaction.sql,
            """
            DELETE FROM members USING operators
            WHERE tree_id = $1 AND operator_id = $2 AND id = $2 RETURNING id, name, role
            """,
            *(tree.id, account_id),
        )
        await _audit(transaction, tree, "member.removed", Member(**row))
    return Reply(data="removed")


async def _keep_an_owner(transaction: Transaction, tree: Grant, leaving: UUID) -> None:
    owners = await transaction.sql.fetch(
        "SELECT operator_id FROM members WHERE tree_id = $1 AND role = 'owner' "
        "ORDER BY operator_id FOR UPDATE",
        tree.id,
    )
    if [row[0] for row in owners] == [leaving]:
        raise Conflict("This is the tree's only owner; make another member an owner first.")


async def _audit(transaction: Transaction, tree: Grant, entry_type: str, member: Member) -> None:
    detail = {"account_id": member.id, "account": member.name, "role": member.role}
    await audit.record(transaction, tree.id, entry_type, tree.operator_id, **detail)
