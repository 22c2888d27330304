"""Operators' accounts. An admin manages all of them, and each operator their own."""

import math
from typing import Annotated, NamedTuple
from uuid import UUID

from fastapi import APIRouter, Depends, Query, Request

from fedgrove_api.auth import passwords
from fedgrove_api.auth.access import Caller, CurrentOperator
from fedgrove_api.context import PREFIX, CurrentBackend, Limit, Origin
from fedgrove_api.paging import newest_first
from fedgrove_backend.auth.tokens import new_token, token_hash
from fedgrove_backend.backend import Backend
from fedgrove_backend.db.pool import one_row
from fedgrove_backend.events.outbox import Transaction
from fedgrove_backend.federation import audit
from fedgrove_schema.accounts import (
    Account,
    AdminChange,
    Confirmed,
    NewAccount,
    NewPassword,
    SignInLink,
)
from fedgrove_schema.leaf_api import Reply
from fedgrove_schema.problems import Conflict, Forbidden, NotFound

router = APIRouter(prefix=PREFIX, tags=["accounts"])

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


@router.get("/account")
async def own_account(operator: CurrentOperator, backend: CurrentBackend) -> Reply[Account]:
    """The account that the API key belongs to."""
    return Reply(data=(await manage(operator.id, operator, backend)).account)


@router.post("/accounts", status_code=201)
async def create_account(
    body: NewAccount, operator: CurrentOperator, backend: CurrentBackend
) -> Reply[Account]:
    """Add an operator, who has no password or key until given a sign-in link or a key."""
    operator.require_admin()
    async with backend.outbox.transaction() as transaction:
        row = await transaction.sql.fetchrow(
            f"""
            INSERT INTO operators (name, login, is_admin) VALUES ($1, $2, $3)
            ON CONFLICT DO NOTHING RETURNING {_COLUMNS}
            """,
            *(body.name, passwords.login_of(body.name), body.is_admin),
        )
        if row is None:
            raise Conflict(f"There is already an account {body.name!r}; choose another name.")
        created = AccountAccess(Account(**row), operator)
        await created.audit(transaction, "account.created", is_admin=body.is_admin)
    return Reply(data=created.account)


@router.get("/accounts")
async def list_accounts(
    operator: CurrentOperator,
    backend: CurrentBackend,
    limit: Limit = 100,
    before: UUID | None = None,
) -> Reply[list[Account]]:
    """Every account, newest first."""
    operator.require_admin()
    select = f"SELECT {_COLUMNS} FROM operators WHERE $1::uuid IS NOT NULL"
    rows = await newest_first(backend.pool, "operators", select, operator.id, limit, before)
    return Reply(data=[Account(**row) for row in rows])


@router.patch("/accounts/{account_id}")
async def set_admin(
    body: AdminChange, managed: ManagedAccount, backend: CurrentBackend
) -> Reply[Account]:
    """Make another operator an admin, or no longer one."""
    async with backend.outbox.transaction() as transaction:
        await _require_another_admin(transaction, managed)
        query = f"UPDATE operators SET is_admin = $2 WHERE id = $1 RETURNING {_COLUMNS}"
        row = await one_row(transaction.sql, query, managed.account.id, body.is_admin)
        await managed.audit(transaction, "account.changed", is_admin=body.is_admin)
    return Reply(data=Account(**row))


@router.delete("/accounts/{account_id}")
async def delete_account(managed: ManagedAccount, backend: CurrentBackend) -> Reply[str]:
    """Remove another operator, with their keys, sessions and roles. Their trees stay."""
    async with backend.outbox.transaction() as transaction:
        await _require_another_admin(transaction, managed)
        await transaction.sql.execute("DELETE FROM operators WHERE id = $1", managed.account.id)
        await managed.audit(transaction, "account.deleted")
    return Reply(data="deleted")


@router.put("/accounts/{account_id}/password")
async def set_password(
    body: NewPassword, managed: ManagedAccount, backend: CurrentBackend, request: Request
) -> Reply[str]:
    """Set the password for the dashboard. It ends the account's other sessions, and its links."""
    await managed.confirm(body, backend, request)
    password_hash = await passwords.hash_of(body.password)
    async with backend.outbox.transaction() as transaction:
        sql, account_id = transaction.sql, managed.account.id
        query = "UPDATE operators SET password_hash = $2 WHERE id = $1"
        await sql.execute(query, account_id, password_hash)
        await sql.execute(
            """
            WITH links AS (DELETE FROM sign_in_links WHERE operator_id = $1),
            own AS (UPDATE sessions SET by_link = false WHERE operator_id = $1 AND token_hash = $2)
            DELETE FROM sessions WHERE operator_id = $1 AND token_hash IS DISTINCT FROM $2
            """,
            *(account_id, managed.caller.session),
        )
        await managed.audit(transaction, "account.password_set")
    return Reply(data="set")


@router.post("/accounts/{account_id}/sign-in-links", status_code=201)
async def create_link(
    managed: ManagedAccount,
    backend: CurrentBackend,
    origin: Origin,
    request: Request,
    body: Confirmed | None = None,
    ttl_s: Annotated[int | None, Query(gt=0, description="Shortens the link's life.")] = None,
) -> Reply[SignInLink]:
    """A link that signs the account in to the dashboard once. It replaces any earlier one."""
    await managed.confirm(body, backend, request)
    token, life_s = new_token(), min(ttl_s or math.inf, backend.settings.sign_in_link_ttl_s)
    async with backend.outbox.transaction() as transaction:
        expires_at = await transaction.sql.fetchval(
            """
            WITH earlier AS (DELETE FROM sign_in_links WHERE operator_id = $2 OR expires_at < now())
            INSERT INTO sign_in_links VALUES ($1, $2, now() + $3 * interval '1 s')
            RETURNING expires_at
            """,
            *(token_hash(token), managed.account.id, life_s),
        )
        await managed.audit(transaction, "account.link_created")
    # Browsers send no fragment, so the token reaches no log of a proxy's.
    return Reply(data=SignInLink(url=f"{origin}/sign-in/link#{token}", expires_at=expires_at))


async def _require_another_admin(transaction: Transaction, managed: AccountAccess) -> None:
    """The caller stays an admin, so there is always one, even if two remove each other at once."""
    query = "SELECT id FROM operators WHERE is_admin ORDER BY id FOR NO KEY UPDATE"
    admins = {row[0] for row in await transaction.sql.fetch(query)}
    managed.caller._replace(is_admin=managed.caller.id in admins).require_admin()
    if managed.account.id == managed.caller.id:
        raise Conflict("You cannot do this to your own account; ask another admin.")
