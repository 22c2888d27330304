"""The pages for one's own account, and for an admin's view of them all."""

from uuid import UUID, uuid4

from fastapi import Response

from fedgrove_api.auth import accounts, keys, sign_in_links
from fedgrove_api.dashboard.pages import SignedIn, Visit, page_router
from fedgrove_api.dashboard.paging import older
from fedgrove_schema.accounts import MIN_PASSWORD, NEW_INSTALLED_KEY
from fedgrove_schema.operator_api import MAX_PAGE

router = page_router()

_A_PAGE = 50
_TREES_NAMED = 5


@router.get("/account")
async def own_account(visit: SignedIn) -> Response:
    return await _account_page(visit, visit.caller.id)


@router.get("/accounts/{account_id}")
async def account(account_id: UUID, visit: SignedIn) -> Response:
    return await _account_page(visit, account_id)


async def _account_page(visit: Visit, account_id: UUID) -> Response:
    pool, settings = visit.backend.pool, visit.backend.settings
    managed = await accounts.manage(account_id, visit.caller, visit.backend)
    return await visit.render(
        "account.html",
        account=managed.account,
        ways_in=accounts.ways_in(managed.account, settings),
        keys=await keys.page(pool, account_id, MAX_PAGE),
        next_key_id=uuid4(),
        link_until=await sign_in_links.unused_until(pool, account_id),
        owned_alone=await accounts.trees_owned_alone(pool, account_id, _TREES_NAMED),
        by_password=settings.password_sign_in,
        by_provider=bool(settings.oidc_issuer),
        min_password=MIN_PASSWORD,
        new_installed_key=NEW_INSTALLED_KEY.replace("`", ""),
    )


@router.get("/accounts")
async def all_accounts(visit: SignedIn, before: UUID | None = None) -> Response:
    found = await accounts.page(visit.backend.pool, visit.caller, _A_PAGE + 1, before)
    rows = [(each, accounts.ways_in(each, visit.backend.settings)) for each in found[:_A_PAGE]]
    return await visit.render(
        "accounts.html", accounts=rows, before=before, older=older(found, _A_PAGE)
    )
