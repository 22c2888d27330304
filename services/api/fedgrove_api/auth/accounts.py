"""Operators' accounts. An admin manages all of them, and each operator their own."""

from typing import Annotated, NamedTuple
from uuid import UUID

from fastapi import Depends

from fedgrove_api.auth import passwords
from fedgrove_api.auth.access import CurrentOperator
from fedgrove_api.auth.callers import Caller
from fedgrove_api.context import CurrentBackend
from fedgrove_api.paging import newest_first
from fedgrove_backend.db.pool import Queryable, one_row
from fedgrove_backend.events.outbox import Transaction
from fedgrove_backend.federation import audit
from fedgrove_backend.settings import Settings
from fedgrove_schema.accounts import Account, AdminChange, NewAccount, NewPassword, login_of
from fedgrove_schema.problems import ChangedMeanwhile, Conflict, NotFound

#: The rows of `members`, as `own`, that make `operators` a tree's only owner.
_OWNS_ALONE = """
    own.operator_id = operators.id AND own.role = 'owner' AND NOT EXISTS (
        SELECT FROM members other
        WHERE other.tree_id = own.tree_id AND other.role = 'owner'
        AND other.operator_id <> own.operator_id
    )
"""
_COLUMNS = f"""
    id, name, is_admin, password_hash IS NOT NULL AS has_password, created_at, password_set_at,
    issuer, subject, admitted_by_group, admin_by_group,
    (SELECT count(*) FROM members own WHERE {_OWNS_ALONE}) AS trees_owned_alone
"""


class AccountAccess(NamedTuple):
    """An account, and the admin or its own holder who is acting on it."""

    account: Account
    caller: Caller

    async def audit(self, transaction: Transaction, entry_type: str, **detail: object) -> None:
        who = {"account_id": self.account.id, "account": self.account.name}
        await audit.record(transaction, None, entry_type, self.caller.id, **who, **detail)


class WaysIn(NamedTuple):
    """How an account's holder can sign in without a link, as the server is set up."""

    password: bool
    provider: bool


def ways_in(account: Account, settings: Settings) -> WaysIn:
    at_provider = account.issuer is not None and account.issuer == settings.oidc_issuer
    return WaysIn(account.has_password and settings.password_sign_in, at_provider)


def changed_meanwhile(fact: str) -> Conflict:
    return ChangedMeanwhile(f"{fact}, so nothing more was changed; check the page first.")


async def manage(
    account_id: UUID, operator: CurrentOperator, backend: CurrentBackend
) -> AccountAccess:
    row = await backend.pool.fetchrow(f"SELECT {_COLUMNS} FROM operators WHERE id = $1", account_id)
    if row is None or not (operator.is_admin or operator.id == account_id):
        raise NotFound("You manage no such account; check its id.")
    return AccountAccess(Account(**row), operator)


ManagedAccount = Annotated[AccountAccess, Depends(manage)]


async def load(database: Queryable, account_id: UUID) -> Account:
    query = f"SELECT {_COLUMNS} FROM operators WHERE id = $1"
    return Account(**await one_row(database, query, account_id))


async def lock(transaction: Transaction, account_id: UUID) -> Account:
    """Return the account as it is once any other change to it has committed."""
    query = "SELECT id FROM operators WHERE id = $1 FOR NO KEY UPDATE"
    await transaction.sql.execute(query, account_id)
    return await load(transaction.sql, account_id)


async def trees_owned_alone(database: Queryable, account_id: UUID, limit: int) -> list[str]:
    rows = await database.fetch(
        f"""
        SELECT trees.name FROM operators, members own JOIN trees ON trees.id = own.tree_id
        WHERE operators.id = $1 AND {_OWNS_ALONE} ORDER BY trees.name LIMIT $2
        """,
        *(account_id, limit),
    )
    return [row[0] for row in rows]


async def page(
    database: Queryable, caller: Caller, limit: int, before: UUID | None
) -> list[Account]:
    caller.require_admin()
    select = f"SELECT {_COLUMNS} FROM operators WHERE $1::uuid IS NOT NULL"
    rows = await newest_first(database, "operators", select, caller.id, limit, before)
    return [Account(**row) for row in rows]


async def create(database: Queryable, new: NewAccount) -> Account:
    row = await database.fetchrow(
        f"""
        INSERT INTO operators (name, login, is_admin) VALUES ($1, $2, $3)
        ON CONFLICT DO NOTHING RETURNING {_COLUMNS}
        """,
        *(new.name, login_of(new.name), new.is_admin),
    )
    if row is None:
        raise Conflict(f"There is already an account {new.name!r}; choose another name.")
    return Account(**row)


async def set_admin(
    transaction: Transaction, managed: AccountAccess, change: AdminChange
) -> Account:
    await _require_another_admin(transaction, managed, is_leaving=not change.is_admin)
    account = await lock(transaction, managed.account.id)
    if change.was not in (None, account.is_admin):
        now = "already" if account.is_admin else "no longer"
        raise changed_meanwhile(f"{account.name} is {now} an admin")
    # Rights that an admin confirms no longer depend on the group that gave them.
    if change.is_admin != account.is_admin or account.admin_by_group:
        query = "UPDATE operators SET is_admin = $2, admin_by_group = false WHERE id = $1"
        await transaction.sql.execute(query, account.id, change.is_admin)
        await managed.audit(transaction, "account.changed", is_admin=change.is_admin)
    return await load(transaction.sql, account.id)


async def delete(transaction: Transaction, managed: AccountAccess, owned_alone: int | None) -> None:
    """`owned_alone` is how many trees the caller knows will be left without an owner."""
    await _require_another_admin(transaction, managed, is_leaving=True)
    # This is stronger than `lock`, and also keeps the account from being given a role meanwhile.
    sql, account_id = transaction.sql, managed.account.id
    await sql.execute("SELECT id FROM operators WHERE id = $1 FOR UPDATE", account_id)
    account = await load(sql, account_id)
    if owned_alone not in (None, account.trees_owned_alone):
        raise changed_meanwhile(f"The trees that only {account.name} owns have changed")
    who = {"account_id": account_id, "account": account.name, "account_deleted": True}
    query = "DELETE FROM members WHERE operator_id = $1 RETURNING tree_id, role"
    for tree_id, role in await sql.fetch(query, account_id):
        await audit.record(
            transaction, tree_id, "member.removed", managed.caller.id, role=role, **who
        )
    await sql.execute("DELETE FROM operators WHERE id = $1", account_id)
    await managed.audit(transaction, "account.deleted")


async def set_password(
    transaction: Transaction, managed: AccountAccess, new: NewPassword, hashed: str
) -> None:
    """Set a password, and end the account's links and every session but the caller's."""
    account = await lock(transaction, managed.account.id)
    if new.was not in (None, account.password_set_at or ""):
        raise changed_meanwhile("A new password has been set since this page was loaded")
    await transaction.sql.execute(
        """
        WITH links AS (DELETE FROM sign_in_links WHERE operator_id = $1),
        own AS (
            UPDATE sessions SET by_link = false, proven_until = NULL
            WHERE operator_id = $1 AND token_hash = $2 AND by_link
        ),
        others AS (DELETE FROM sessions WHERE operator_id = $1 AND token_hash IS DISTINCT FROM $2)
        UPDATE operators SET password_hash = $3, password_set_at = clock_timestamp() WHERE id = $1
        """,
        *(account.id, managed.caller.session, hashed),
    )
    # The guesses were at the old password, and must not shut the holder out of the new one.
    await passwords.forget_guesses(transaction.sql, account.name)
    await managed.audit(transaction, "account.password_set")


async def _require_another_admin(
    transaction: Transaction, managed: AccountAccess, *, is_leaving: bool
) -> None:
    """Lock the admins, and require that the caller is one and is not acting on themselves.

    One admin therefore always remains, even if two try to remove each other at once.
    """
    query = "SELECT id, admin_by_group FROM operators WHERE is_admin ORDER BY id FOR NO KEY UPDATE"
    admins = {row[0]: row[1] for row in await transaction.sql.fetch(query)}
    managed.caller._replace(is_admin=managed.caller.id in admins).require_admin()
    if managed.account.id == managed.caller.id:
        raise Conflict("You cannot do this to your own account; ask another admin.")
    if is_leaving and [key for key, by_group in admins.items() if not by_group] == [
        managed.account.id
    ]:
        raise Conflict(
            "This is the only admin whose rights do not depend on a group at the provider; make "
            "another account an admin first."
        )
