"""The page of a branch's leaves."""

from typing import Literal

from fastapi import Response

from fedgrove_api.dashboard.pages import page_router
from fedgrove_api.dashboard.paging import ListPage, PageNumber
from fedgrove_api.dashboard.visits import AtBranch
from fedgrove_backend.federation import setbacks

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
    met = await setbacks.standing(visit.backend.pool, visit.branch.id, visit.branch.run_number)
    return await visit.render(
        "branch_leaves.html",
        leaves=ListPage.of(found, page, 50),
        total=len(every),
        connected=sum(leaf.connected for leaf in every),
        fates={each.leaf_id: each.setback.kind for each in met},
        name=name,
        state=state,
    )
