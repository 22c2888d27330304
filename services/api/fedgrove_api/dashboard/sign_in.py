"""Signing in, by password or by a one-time link, and signing out."""

import re
from typing import Annotated

from fastapi import Depends, Query, Request, Response
from pydantic import Field

from fedgrove_api.auth import accounts, passwords, sessions, sign_in_links
from fedgrove_api.auth.sessions import SessionCookie
from fedgrove_api.context import CurrentBackend
from fedgrove_api.dashboard.pages import AnyPage, page_router
from fedgrove_schema.leaf_api import Reply
from fedgrove_schema.model import Model
from fedgrove_schema.problems import Conflict, Forbidden

router = page_router()

#: This matches only paths on this site. Browsers take `//host` and `/\host` for another site, and
#: ignore tabs and newlines in them.
_OWN_PATH = re.compile(r"/(?:[a-z][!-~]{0,2000})?")


class _Password(Model):
    name: str = Field(max_length=1024)
    password: str = Field(max_length=1024, repr=False)


class _Link(Model):
    token: str = Field(repr=False)
    #: Whether to go ahead even if the browser is signed in to another account.
    switch: bool = False


async def _cookie(request: Request, backend: CurrentBackend) -> SessionCookie:
    cookie = SessionCookie(request, backend)
    cookie.require_own_page()
    return cookie


async def _next_path(wanted: Annotated[str, Query(alias="next")] = "/") -> str:
    return wanted if _OWN_PATH.fullmatch(wanted) else "/"


OwnPage = Annotated[SessionCookie, Depends(_cookie)]
#: Where to go after signing in.
NextPath = Annotated[str, Depends(_next_path)]


@router.get("/sign-in")
async def form(page: AnyPage, wanted: NextPath) -> Response:
    settings = page.backend.settings
    return await page.render(
        "sign_in.html",
        wanted=wanted,
        by_password=settings.password_sign_in,
        by_provider=bool(settings.oidc_issuer),
    )


@router.post("/sign-in")
async def by_password(
    body: _Password, cookie: OwnPage, request: Request, response: Response, backend: CurrentBackend
) -> Reply[str]:
    account_id = await passwords.check(backend, body.name, body.password, request)
    if account_id is None:
        raise Forbidden("The name or the password is wrong; type them again.", "wrong_password")
    async with backend.outbox.transaction() as transaction:
        await cookie.begin(transaction, response, account_id, "password")
    return Reply(data="signed in")


@router.get("/sign-in/link")
async def link_page(page: AnyPage) -> Response:
    """The page's script posts the token, so a mail program's preview does not use it up."""
    return await page.render("sign_in_link.html")


@router.post("/sign-in/link")
async def by_link(
    body: _Link, cookie: OwnPage, response: Response, backend: CurrentBackend
) -> Reply[str]:
    """Reply with where to go: someone who was invited must first choose how to sign in."""
    present = await sessions.holder(backend.pool, cookie)
    async with backend.outbox.transaction() as transaction:
        account_id = await sign_in_links.redeem(transaction.sql, body.token)
        account = await accounts.load(transaction.sql, account_id)
        if present and present.id != account_id and not body.switch:
            raise Conflict(  # This rolls back, so the link still works.
                f"This link is for {account.name}, and you are signed in as {present.name}.",
                "another_account",
            )
        await cookie.begin(transaction, response, account_id, "link")
    settled = account.is_admin or any(accounts.ways_in(account, backend.settings))
    return Reply(data="/" if settled else "/account")


@router.post("/sign-out")
async def sign_out(cookie: OwnPage, response: Response, backend: CurrentBackend) -> Reply[str]:
    await cookie.end(backend, response)
    return Reply(data="signed out")
