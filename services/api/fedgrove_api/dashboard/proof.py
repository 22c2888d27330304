"""The fresh proof of identity that a browser gives before it grants lasting access."""

from fastapi import Response
from pydantic import Field

from fedgrove_api.auth import accounts, passwords, sessions, sign_in_links
from fedgrove_api.dashboard.pages import SignedIn, page_router
from fedgrove_api.dashboard.sign_in import OwnPage
from fedgrove_schema.leaf_api import Reply
from fedgrove_schema.model import Model
from fedgrove_schema.problems import Forbidden

router = page_router()


class _Proof(Model):
    password: str = Field("", max_length=1024, repr=False)
    #: A new sign-in link, from someone who has no other way to sign in.
    link: str = Field("", repr=False)


@router.get("/sign-in/proof")
async def dialog(visit: SignedIn) -> Response:
    """A page fetches this when it is needed, so that it offers what the account has by then."""
    account = await accounts.load(visit.backend.pool, visit.caller.id)
    ways_in = accounts.ways_in(account, visit.backend.settings)
    return await visit.render("proof.html", ways_in=ways_in, minutes=sessions.PROOF_S // 60)


@router.post("/sign-in/proof")
async def prove(body: _Proof, visit: SignedIn, _: OwnPage) -> Reply[str]:
    backend, caller = visit.backend, visit.caller
    if not (body.link or await passwords.check(backend, caller.name, body.password, visit.request)):
        raise Forbidden("That is not your password; type it again.", "wrong_password")
    async with backend.outbox.transaction() as transaction:
        token = body.link.strip().rpartition("#")[2]
        if body.link and await sign_in_links.redeem(transaction.sql, token) != caller.id:
            raise Forbidden(f"That link is for another account; paste one for {caller.name}.")
        await sessions.prove(transaction, caller, "link" if body.link else "password")
    return Reply(data="confirmed")
