"""Operators' accounts. An admin manages all of them, and each operator their own."""

from typing import Annotated, NamedTuple
from uuid import UUID

from fastapi import Depends, Request

from fedgrove_api.auth import passwords
from fedgrove_api.auth.access import CurrentOperator
from fedgrove_api.auth.callers import Caller
from fedgrove_api.context import CurrentBackend
from fedgrove_api.paging import newest_first
from fedgrove_backend.backend import Backend
from fedgrove_backend.db.pool import Queryable, one_row
from fedgrove_backend.events.outbox import Transaction
from fedgrove_backend.federation import audit
from fedgrove_schema.accounts import Account, Confirmed, NewAccount
from fedgrove_schema.problems import Conflict, Forbidden, NotFound

_COLUMNS = "id, name, is_admin, password_hash IS NOT NULL AS has_password, created_at"


class AccountAccess(NamedTuple):
    """An account, and the admin or its own holder who is acting on it."""

    account: Account
    caller: Caller

    async def audit(self, transaction: Transaction, entry_type: str, **detail: object) -> None:
        who = {"account_id": self.account.id, "account": self.account.name}
        await audit.record(transaction, None, entry_type, self.caller.id, **who, **detail)

    async def confirm(self, body: Confirmed | None, backend: Backend, request: Request) -> None:
        """Ask a session for its password, as someone else may have found the browser open."""
        if not self.caller.session or self.caller.by_link:
            return
        if not body or not body.current_password:
            raise Forbidden(
                "This needs your current password; reload the page and type it, or sign in again "
                "with a new link.",
                "wrong_password",
            )
        if not await passwords.check(backend, self.caller.name, body.current_password, request):
            raise Forbidden("That is not your current password; type it again.", "wrong_password")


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
        *(new.name, passwords.login_of(new.name), new.is_admin),
    )
    if row is None:
        raise Conflict(f"There is already an account {new.name!r}; choose another name.")
    return Account(**row)


async def set_admin(transaction: Transaction, managed: AccountAccess, is_admin: bool) -> Account:
    await _require_another_admin(transaction, managed)
    query = f"UPDATE operators SET is_admin = $2 WHERE id = $1 RETURNING {_COLUMNS}"
    return Account(**await one_row(transaction.sql, query, managed.account.id, is_admin))


async def delete(transaction: Transaction, managed: AccountAccess) -> None:
    await _require_another_admin(transaction, managed)
    await transaction.sql.execute("DELETE FROM operators WHERE id = $1", managed.account.id)


async def set_password(transaction: Transaction, managed: AccountAccess, hashed: str) -> None:
    """Set a password, and end the account's links and every session but the caller's."""
    sql, account_id = transaction.sql, managed.account.id
    await sql.execute("UPDATE operators SET password_hash = $2 WHERE id = $1", account_id, hashed)
    await sql.execute(
        """
        WITH links AS (DELETE FROM sign_in_links WHERE operator_id = $1),
        own AS (UPDATE sessions SET by_link = false WHERE operator_id = $1 AND token_hash = $2)
        DELETE FROM sessions WHERE operator_id = $1 AND token_hash IS DISTINCT FROM $2
        """,
        *(account_id, managed.caller.session),
    )


async def _require_another_admin(transaction: Transaction, managed: AccountAccess) -> None:
    """Lock the admins, and require that the caller is one and is not acting on themselves.

    One admin therefore always remains, even if two try to remove each other at once.
    """
    query = "SELECT id FROM operators WHERE is_admin ORDER BY id FOR NO KEY UPDATE"
    admins = {row[0] for row in await transaction.sql.fetch(query)}
    managed.caller._replace(is_admin=managed.caller.id in admins).require_admin()
    if managed.account.id == managed.caller.id:
        raise Conflict("You cannot do this to your own account; ask another admin.")
