"""The pages for one's own account, and for an admin's view of them all."""

from uuid import UUID

from fastapi import Response

from fedgrove_api.auth import accounts, keys
from fedgrove_api.dashboard.pages import SignedIn, Visit, page_router
from fedgrove_api.dashboard.paging import older
from fedgrove_schema.accounts import MIN_PASSWORD
from fedgrove_schema.operator_api import MAX_PAGE

router = page_router()

_A_PAGE = 50


@router.get("/account")
async def own_account(visit: SignedIn) -> Response:
    return await _account_page(visit, visit.caller.id)


@router.get("/accounts/{account_id}")
async def account(account_id: UUID, visit: SignedIn) -> Response:
    return await _account_page(visit, account_id)


async def _account_page(visit: Visit, account_id: UUID) -> Response:
    managed = await accounts.manage(account_id, visit.caller, visit.backend)
    held = await keys.page(visit.backend.pool, account_id, MAX_PAGE)
    own = await accounts.load(visit.backend.pool, visit.caller.id)
    return await visit.render(
        "account.html",
        account=managed.account,
        keys=held,
        min_password=MIN_PASSWORD,
        has_password=own.has_password,
    )


@router.get("/accounts")
async def all_accounts(visit: SignedIn, before: UUID | None = None) -> Response:
    found = await accounts.page(visit.backend.pool, visit.caller, _A_PAGE + 1, before)
    return await visit.render(
        "accounts.html", accounts=found[:_A_PAGE], before=before, older=older(found, _A_PAGE)
    )
