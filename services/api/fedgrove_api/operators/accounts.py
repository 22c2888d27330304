"""The routes for operators' accounts."""

import math
from typing import Annotated
from uuid import UUID

from fastapi import Query

from fedgrove_api.auth import accounts, passwords, sign_in_links, subjects
from fedgrove_api.auth.access import CurrentOperator, operator_router
from fedgrove_api.auth.accounts import AccountAccess, ManagedAccount
from fedgrove_api.context import CurrentBackend, Limit, Origin
from fedgrove_schema.accounts import (
    Account,
    AdminChange,
    NewAccount,
    NewLink,
    NewPassword,
    SignInLink,
    SubjectChange,
)
from fedgrove_schema.leaf_api import Reply
from fedgrove_schema.problems import Forbidden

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
    operator.require_proof()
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
    managed.caller.require_admin()
    if body.is_admin:
        managed.caller.require_proof()
    async with backend.outbox.transaction() as transaction:
        account = await accounts.set_admin(transaction, managed, body)
    return Reply(data=account)


@router.delete("/accounts/{account_id}")
async def delete_account(
    managed: ManagedAccount,
    backend: CurrentBackend,
    trees_owned_alone: Annotated[
        int | None, Query(description="Refuses unless this is still the account's number.")
    ] = None,
) -> Reply[str]:
    """Remove another operator, with their keys, sessions and roles. Their trees stay."""
    async with backend.outbox.transaction() as transaction:
        await accounts.delete(transaction, managed, trees_owned_alone)
    return Reply(data="deleted")


@router.put("/accounts/{account_id}/password")
async def set_password(
    body: NewPassword, managed: ManagedAccount, backend: CurrentBackend
) -> Reply[str]:
    """Set the password for the dashboard. It ends the account's other sessions, and its links."""
    passwords.require_enabled(backend.settings)
    managed.caller.require_proof()
    password_hash = await passwords.hash_of(body.password)
    async with backend.outbox.transaction() as transaction:
        await accounts.set_password(transaction, managed, body, password_hash)
    return Reply(data="set")


@router.put("/accounts/{account_id}/subject")
async def set_subject(
    body: SubjectChange, managed: ManagedAccount, backend: CurrentBackend
) -> Reply[Account]:
    """Say, as an admin, who may sign in to the account through single sign-on."""
    managed.caller.require_admin()
    if body.subject:
        managed.caller.require_proof()
    async with backend.outbox.transaction() as transaction:
        account = await subjects.assign(transaction, managed, backend.settings.oidc_issuer, body)
    return Reply(data=account)


@router.post("/accounts/{account_id}/sign-in-links", status_code=201)
async def create_link(
    managed: ManagedAccount,
    backend: CurrentBackend,
    origin: Origin,
    body: NewLink | None = None,
    ttl_s: Annotated[int | None, Query(gt=0, description="Shortens the link's life.")] = None,
) -> Reply[SignInLink]:
    """A link that signs the account in to the dashboard once. It replaces any earlier one."""
    if not (backend.settings.password_sign_in or managed.caller.is_admin):
        raise Forbidden(
            "On this server only an admin can make a sign-in link; use single sign-on, or ask one."
        )
    managed.caller.require_proof()
    life_s = min(ttl_s or math.inf, backend.settings.sign_in_link_ttl_s)
    async with backend.outbox.transaction() as transaction:
        account = await accounts.lock(transaction, managed.account.id)
        unused = await sign_in_links.unused_until(transaction.sql, account.id)
        if body and unused and body.was not in (None, unused):
            raise accounts.changed_meanwhile("A link has been made since this page was loaded")
        link = await sign_in_links.issue(transaction.sql, account.id, origin, life_s)
        await managed.audit(transaction, "account.link_created")
    return Reply(data=link)
