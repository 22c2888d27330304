"""Signing in, by password or by a one-time link, and signing out."""

import re
from typing import Annotated

from fastapi import Depends, Query, Request, Response
from pydantic import Field

from fedgrove_api.auth import passwords, sign_in_links
from fedgrove_api.auth.sessions import SessionCookie
from fedgrove_api.context import CurrentBackend
from fedgrove_api.dashboard.pages import AnyPage, page_router
from fedgrove_schema.leaf_api import Reply
from fedgrove_schema.model import Model
from fedgrove_schema.problems import Forbidden

router = page_router()

#: This matches only paths on this site. Browsers take `//host` and `/\host` for another site, and
#: ignore tabs and newlines in them.
_OWN_PATH = re.compile(r"/(?:[a-z][!-~]*)?")


class _Password(Model):
    name: str = Field(max_length=1024)
    password: str = Field(max_length=1024, repr=False)


class _Link(Model):
    token: str = Field(repr=False)


async def _cookie(request: Request, backend: CurrentBackend) -> SessionCookie:
    cookie = SessionCookie(request, backend)
    cookie.require_own_page()
    return cookie


OwnPage = Annotated[SessionCookie, Depends(_cookie)]


@router.get("/sign-in")
async def form(page: AnyPage, wanted: Annotated[str, Query(alias="next")] = "/") -> Response:
    return await page.render("sign_in.html", wanted=wanted if _OWN_PATH.fullmatch(wanted) else "/")


@router.post("/sign-in")
async def by_password(
    body: _Password, cookie: OwnPage, request: Request, response: Response, backend: CurrentBackend
) -> Reply[str]:
    account_id = await passwords.check(backend, body.name, body.password, request)
    if account_id is None:
        raise Forbidden("The name or the password is wrong; type them again.", "wrong_password")
    async with backend.outbox.transaction() as transaction:
        await cookie.begin(transaction, response, account_id, by_link=False)
    return Reply(data="signed in")


@router.get("/sign-in/link")
async def link_page(page: AnyPage) -> Response:
    """The page's script posts the token, so a mail program's preview does not use it up."""
    return await page.render("sign_in_link.html")


@router.post("/sign-in/link")
async def by_link(
    body: _Link, cookie: OwnPage, response: Response, backend: CurrentBackend
) -> Reply[str]:
    """Reply with where to go: someone who was invited must first choose a password."""
    async with backend.outbox.transaction() as transaction:
        holder = await sign_in_links.redeem(transaction.sql, body.token)
        await cookie.begin(transaction, response, holder.account_id, by_link=True)
    return Reply(data="/account" if holder.needs_password else "/")


@router.post("/sign-out")
async def sign_out(cookie: OwnPage, response: Response, backend: CurrentBackend) -> Reply[str]:
    await cookie.end(backend, response)
    return Reply(data="signed out")
