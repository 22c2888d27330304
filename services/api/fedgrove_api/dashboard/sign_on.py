"""Single sign-on: sends a browser to the OpenID provider, and takes it back."""

from typing import Annotated

from fastapi import Depends, Response
from fastapi.responses import JSONResponse, RedirectResponse

from fedgrove_api.auth import accounts, provider, sessions, subjects, throttle
from fedgrove_api.auth.provider import Identity
from fedgrove_api.auth.sessions import SessionCookie
from fedgrove_api.auth.sign_on_attempts import Attempt, BrowserAttempts, Purpose
from fedgrove_api.context import Origin
from fedgrove_api.dashboard.pages import AnyPage, Page, SignedIn, page_router
from fedgrove_api.dashboard.sign_in import NextPath, OwnPage
from fedgrove_backend.auth.tokens import new_token
from fedgrove_backend.http.responses import as_problem
from fedgrove_schema.accounts import SubjectChange
from fedgrove_schema.problems import Forbidden, Problem

router = page_router()

_RETURN_PATH = "/sign-in/provider/return"
#: Anyone can begin an attempt, and each costs a row and a request to the provider.
_UNFINISHED_PER_ADDRESS = 1000


async def _return_url(origin: Origin) -> str:
    return origin + _RETURN_PATH


ReturnUrl = Annotated[str, Depends(_return_url)]


@router.get("/sign-in/provider")
async def sign_in(
    page: AnyPage, return_url: ReturnUrl, wanted: NextPath, afresh: bool = False
) -> Response:
    """Pages link here. The CSP's `form-action` would stop a form's redirect to the provider."""
    try:
        return await _depart(page, return_url, "sign_in", wanted, afresh)
    except Problem as problem:
        return await _explain(page, problem, "sign_in")


@router.get("/sign-in/provider/prove")
async def prove(visit: SignedIn, return_url: ReturnUrl) -> Response:
    """This opens in a tab of its own, so the page that asked keeps what was typed in it."""
    try:
        return await _depart(visit, return_url, "prove", "/")
    except Problem as problem:
        return await _explain(visit, problem, "prove")


@router.post("/sign-in/provider/connect")
async def connect(visit: SignedIn, _: OwnPage, return_url: ReturnUrl) -> Response:
    """Reply with the URL at which the holder of an account shows who they are at the provider."""
    visit.caller.require_proof()
    return await _depart(visit, return_url, "connect", "/account")


@router.get(_RETURN_PATH)
async def come_back(
    page: AnyPage, return_url: ReturnUrl, state: str = "", code: str = "", error: str = ""
) -> Response:
    backend, attempt = page.backend, None
    try:
        attempt = await BrowserAttempts(page.request, backend).finish(state)
        if error or not code:
            raise provider.refusal(error)
        identity = await provider.identify(backend.settings, return_url, attempt.challenge, code)
        await throttle.forgive_one(backend.pool, _source(page))
        finish = {"sign_in": _signed_in, "prove": _proved, "connect": _connected}[attempt.purpose]
        return await finish(page, attempt, identity)
    except Problem as problem:
        return await _explain(page, problem, attempt.purpose if attempt else "sign_in")


async def _depart(
    page: Page, return_url: str, purpose: Purpose, next_path: str, afresh: bool = True
) -> Response:
    backend, state = page.backend, new_token()
    await throttle.count(backend, _source(page), _UNFINISHED_PER_ADDRESS, "unfinished sign-ins")
    attempts = BrowserAttempts(page.request, backend)
    url = await provider.authorization_url(
        backend.settings, return_url, attempts.challenge(state), afresh=afresh
    )
    by_script = page.request.method == "POST"
    response = JSONResponse({"data": url}) if by_script else RedirectResponse(url, 303)
    await attempts.begin(response, state, purpose, next_path)
    return response


async def _signed_in(page: Page, attempt: Attempt, identity: Identity) -> Response:
    backend, response = page.backend, RedirectResponse(attempt.next_path, 303)
    async with backend.outbox.transaction() as transaction:
        if account_id := await subjects.admit(transaction, backend.settings, identity):
            cookie = SessionCookie(page.request, backend)
            await cookie.begin(transaction, response, account_id, "single sign-on")
            return response
    return await _turn_away(page, identity)


async def _proved(page: Page, attempt: Attempt, identity: Identity) -> Response:
    backend = page.backend
    caller = await sessions.signed_in(backend.pool, SessionCookie(page.request, backend))
    account = await accounts.load(backend.pool, caller.id)
    if (account.issuer, account.subject) != (identity.issuer, identity.subject):
        raise Forbidden(
            f"You signed in at the provider as someone other than {account.name}; try again."
        )
    if not attempt.saw_authentication(identity):
        raise Forbidden(
            "The provider did not say that you have just signed in again; have an admin check "
            "that it obeys prompt=login and sends auth_time, or ask for a sign-in link."
        )
    async with backend.outbox.transaction() as transaction:
        if admitted := await subjects.admit(transaction, backend.settings, identity):
            await sessions.prove(transaction, caller, "single sign-on")
    return await (page.render("proved.html") if admitted else _turn_away(page, identity))


async def _connected(page: Page, attempt: Attempt, identity: Identity) -> Response:
    backend = page.backend
    caller = await sessions.signed_in(backend.pool, SessionCookie(page.request, backend))
    async with backend.outbox.transaction() as transaction:
        await subjects.lock(transaction, identity.subject)
        account = await accounts.lock(transaction, caller.id)
        # Otherwise someone whom a group admitted could free their account from that group.
        if account.issuer == identity.issuer:
            raise Forbidden("Your account is already connected; only an admin can change that.")
        managed = accounts.AccountAccess(account, caller)
        change = SubjectChange(subject=identity.subject)
        await subjects.assign(transaction, managed, identity.issuer, change)
        await subjects.admit(transaction, backend.settings, identity)
    return RedirectResponse(attempt.next_path, 303)


async def _turn_away(page: Page, identity: Identity) -> Response:
    settings = page.backend.settings
    needs_claim = identity.groups is None and (
        settings.oidc_user_group or settings.oidc_admin_group
    )
    return await page.render(
        "not_admitted.html",
        403,
        identity=identity,
        group=settings.oidc_user_group,
        missing_claim=needs_claim and settings.oidc_groups_claim,
    )


async def _explain(page: Page, problem: Problem, purpose: Purpose) -> Response:
    shown = as_problem(problem) or problem  # This logs a server's fault, with its detail.
    return await page.render("sign_on_failed.html", shown.status, problem=shown, purpose=purpose)


def _source(page: Page) -> str:
    return f"sign-on {throttle.address_of(page.request)}"
