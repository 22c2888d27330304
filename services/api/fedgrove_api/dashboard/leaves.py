"""The page of a branch's leaves."""

from typing import Literal

from fastapi import Response

from fedgrove_api.dashboard.pages import page_router
from fedgrove_api.dashboard.paging import ListPage, PageNumber
from fedgrove_api.dashboard.visits import AtBranch
from fedgrove_api.queries import run_reports

router = page_router()


@router.get("/branches/{branch_id}/leaves")
async def leaves(
    visit: AtBranch,
    name: str = "",
    state: Literal["", "connected", "away", "awaited", "revoked"] = "",
    page: PageNumber = 1,
) -> Response:
    every = await visit.leaves()
    found = [
        leaf
        for leaf in every
        if name.strip().casefold() in leaf.name.casefold()
        and {
            "": True,
            "connected": leaf.connected,
            "away": not (leaf.connected or leaf.revoked),
            "awaited": not (leaf.uploaded or leaf.revoked),
            "revoked": leaf.revoked,
        }[state]
    ]
    return await visit.render(
        "branch_leaves.html",
        leaves=ListPage.of(found, page, 50),
        total=len(every),
        connected=sum(leaf.connected for leaf in every),
        fates=(await run_reports.report(visit.backend.pool, visit.branch, every)).fates,
        name=name,
        state=state,
    )
