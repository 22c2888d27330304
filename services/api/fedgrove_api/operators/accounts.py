"""The routes for operators' accounts."""

import math
from typing import Annotated
from uuid import UUID

from fastapi import Query, Request

from fedgrove_api.auth import accounts, passwords, sign_in_links
from fedgrove_api.auth.access import CurrentOperator, operator_router
from fedgrove_api.auth.accounts import AccountAccess, ManagedAccount
from fedgrove_api.context import CurrentBackend, Limit, Origin
from fedgrove_schema.accounts import (
    Account,
    AdminChange,
    Confirmed,
    NewAccount,
    NewPassword,
    SignInLink,
)
from fedgrove_schema.leaf_api import Reply

router = operator_router(tag="accounts")


@router.get("/account")
async def own_account(operator: CurrentOperator, backend: CurrentBackend) -> Reply[Account]:
    """The account that the API key belongs to."""
    return Reply(data=await accounts.load(backend.pool, operator.id))


@router.post("/accounts", status_code=201)
async def create_account(
    body: NewAccount, operator: CurrentOperator, backend: CurrentBackend
) -> Reply[Account]:
    """Add an operator, who has no password or key until given a sign-in link or a key."""
    operator.require_admin()
    async with backend.outbox.transaction() as transaction:
        created = AccountAccess(await accounts.create(transaction.sql, body), operator)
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
    return Reply(data=await accounts.page(backend.pool, operator, limit, before))


@router.patch("/accounts/{account_id}")
async def set_admin(
    body: AdminChange, managed: ManagedAccount, backend: CurrentBackend
) -> Reply[Account]:
    """Make another operator an admin, or no longer one."""
    async with backend.outbox.transaction() as transaction:
        account = await accounts.set_admin(transaction, managed, body.is_admin)
        await managed.audit(transaction, "account.changed", is_admin=body.is_admin)
    return Reply(data=account)


@router.delete("/accounts/{account_id}")
async def delete_account(managed: ManagedAccount, backend: CurrentBackend) -> Reply[str]:
    """Remove another operator, with their keys, sessions and roles. Their trees stay."""
    async with backend.outbox.transaction() as transaction:
        await accounts.delete(transaction, managed)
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
        await accounts.set_password(transaction, managed, password_hash)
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
    life_s = min(ttl_s or math.inf, backend.settings.sign_in_link_ttl_s)
    async with backend.outbox.transaction() as transaction:
        link = await sign_in_links.issue(transaction.sql, managed.account.id, origin, life_s)
        await managed.audit(transaction, "account.link_created")
    return Reply(data=link)
