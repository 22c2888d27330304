"""Who has which role in a tree."""

from typing import Annotated
from uuid import UUID

from fastapi import Query

from fedgrove_api.auth.access import CurrentOperator, Grant, OwnTree, operator_router
from fedgrove_api.context import CurrentBackend
from fedgrove_api.queries.trees import members_of
from fedgrove_backend.db.pool import one_row
from fedgrove_backend.events.outbox import Transaction
from fedgrove_backend.federation import audit
from fedgrove_schema.accounts import login_of
from fedgrove_schema.leaf_api import Reply
from fedgrove_schema.members import Member, Membership, Role, RoleChange, Standing
from fedgrove_schema.problems import ChangedMeanwhile, Conflict, Invalid, NotFound

router = operator_router("/trees/{tree_id}/members", tag="accounts")

LastSeen = Annotated[
    Role | None, Query(description="The member's role as last read. If it has changed, 409.")
]


@router.get("")
async def list_members(tree: OwnTree, backend: CurrentBackend) -> Reply[list[Member]]:
    """All the members, newest first. Admins own the tree without being listed."""
    found = await members_of(backend.pool, tree.id)
    return Reply(data=[Member(**each._asdict()) for each in found if each.role])


@router.put("")
async def set_member(
    body: Membership, tree: OwnTree, operator: CurrentOperator, backend: CurrentBackend
) -> Reply[RoleChange]:
    """Give an account a role in the tree, in place of any that it had.

    If its role is neither `was` nor the new one, the answer is 409 `changed_meanwhile`.
    """
    tree.require("owner")
    operator.require_proof()
    async with backend.outbox.transaction() as transaction:
        query = "SELECT id, name, is_admin FROM operators WHERE login = $1"
        row = await transaction.sql.fetchrow(query, login_of(body.name))
        if row is None:
            raise Invalid(f"There is no account {body.name!r}; an admin can create it.")
        was = await _lock_role(transaction, tree, row["id"])
        member = RoleChange(**row, role=body.role, was=was)
        if was == member.role:
            return Reply(data=member)
        _require_as_seen(member.name, was, body.was)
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
async def remove_member(
    account_id: UUID, tree: OwnTree, backend: CurrentBackend, was: LastSeen = None
) -> Reply[str]:
    """Take an account's role away. The reply says in a sentence what access it has left."""
    tree.require("owner")
    async with backend.outbox.transaction() as transaction:
        role = await _lock_role(transaction, tree, account_id)
        if role == "none":
            if was is None:
                raise NotFound("The tree has no such member; check the account's id.")
            return Reply(data="That account had been removed from the tree already.")
        query = "SELECT id, name, is_admin FROM operators WHERE id = $1"
        member = Member(**await one_row(transaction.sql, query, account_id), role=role)
        _require_as_seen(member.name, role, was)
        await _keep_an_owner(transaction, tree, account_id)
        query = "DELETE FROM members WHERE tree_id = $1 AND operator_id = $2"
        await transaction.sql.execute(query, tree.id, account_id)
        await _audit(transaction, tree, "member.removed", member)
    if member.is_admin:
        return Reply(data=f"Removed {member.name}, who keeps full access as an admin.")
    return Reply(data=f"Removed {member.name}, who has lost all access to the tree.")


async def _lock_role(transaction: Transaction, tree: Grant, account_id: UUID) -> Standing:
    # The tree is locked, because an account that is not a member has no row to lock.
    await one_row(transaction.sql, "SELECT 1 FROM trees WHERE id = $1 FOR NO KEY UPDATE", tree.id)
    query = "SELECT role FROM members WHERE tree_id = $1 AND operator_id = $2"
    return await transaction.sql.fetchval(query, tree.id, account_id) or "none"


def _require_as_seen(name: str, role: Standing, seen: Standing | None) -> None:
    if seen in (None, role):
        return
    if role == "none":
        found, remedy = "is not a member of the tree", "add them if they should be"
    elif seen == "none":
        found, remedy = f"is a member already, as {role}", "change their role if it is wrong"
    else:
        found, remedy = f"has the role {role}, not {seen}", "try again if you still mean to"
    raise ChangedMeanwhile(f"{name} {found}, so nothing was changed; {remedy}.")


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
