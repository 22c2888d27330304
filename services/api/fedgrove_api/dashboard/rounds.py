"""The list of a branch's rounds, the page of one, and the download of its result."""

import re
import unicodedata
from urllib.parse import quote
from uuid import UUID

from fastapi import APIRouter, Response

from fedgrove_api.dashboard import results, round_leaves
from fedgrove_api.dashboard.pages import page_router
from fedgrove_api.dashboard.paging import PageNumber, older
from fedgrove_api.dashboard.visits import AtBranch, BranchVisit
from fedgrove_api.queries import lost_rounds
from fedgrove_api.queries.aggregations import load_aggregation, page_of_aggregations
from fedgrove_api.results.cache import ResultCache
from fedgrove_backend.federation.branches import leaf_names
from fedgrove_schema.operator_api import Aggregation

router = page_router(prefix="/branches/{branch_id}/rounds")

_A_PAGE = 25
#: A character may take four of the 255 bytes that file systems allow a name.
_FILE_NAME_CHARACTERS = 50


class Summary(Aggregation):
    leaf_names: list[str]


async def summaries(visit: BranchVisit, limit: int, before: UUID | None = None) -> list[Summary]:
    found = await page_of_aggregations(visit.backend.pool, visit.branch.id, limit, before)
    names = await leaf_names(visit.backend.pool, visit.branch.id)
    return [
        Summary.model_construct(
            **dict(each), leaf_names=sorted(names[leaf] for leaf in each.leaves)
        )
        for each in found
    ]


@router.get("")
async def all_rounds(visit: AtBranch, before: UUID | None = None) -> Response:
    found = await summaries(visit, _A_PAGE + 1, before)
    return await visit.render(
        "branch_rounds.html", rounds=found[:_A_PAGE], before=before, older=older(found, _A_PAGE)
    )


@router.get("/{aggregation_id}")
async def one_round(
    aggregation_id: UUID,
    visit: AtBranch,
    page: PageNumber = 1,
    leaves: PageNumber = 1,
    metrics: PageNumber = 1,
    stragglers: PageNumber = 1,
) -> Response:
    pool = visit.backend.pool
    found = await load_aggregation(pool, visit.branch.id, aggregation_id)
    lost, complete = found.status in ("refused", "failed"), found.has_result
    return await visit.render(
        "branch_round.html",
        round=found,
        left_out=await round_leaves.left_out(visit, found.id, stragglers),
        deletion=await _deletion(visit, found) if found.round and not complete else None,
        own_loss=await lost_rounds.of_round(pool, visit.grant.id, found.id) if lost else None,
        result=await results.tabulate(visit, found, page, 100) if complete else None,
        **await round_leaves.taking_part(visit, found.id, leaves, metrics),
    )


async def _deletion(visit: BranchVisit, found: Aggregation) -> object:
    """Return who deleted a result and when, or None if it expired by itself."""
    return await visit.backend.pool.fetchrow(
        """
        SELECT operator_name, at FROM audit WHERE branch_id = $1 AND type = 'result.deleted'
        AND detail ->> 'aggregation_id' = $2 ORDER BY id LIMIT 1
        """,
        *(visit.branch.id, str(found.id)),
    )


def downloads(cache: ResultCache) -> APIRouter:
    routes = page_router(prefix=router.prefix)

    @routes.get("/{aggregation_id}/result.npz")
    async def download(aggregation_id: UUID, visit: AtBranch) -> Response:
        result = await cache.find(visit.grant.id, aggregation_id, or_kept=True)
        response = await cache.respond(visit.grant.id, result)
        ending = f"run-{result.info.run_number}-round-{result.info.round}.npz"
        response.headers["content-disposition"] = attachment(visit.branch.name, ending)
        return response

    return routes


def attachment(title: str, ending: str) -> str:
    """Return the header that names a file after a user's text, with only its letters and digits."""
    kept = "".join(each if unicodedata.category(each)[0] in "LMN" else " " for each in title)
    name = "-".join([*kept.strip()[:_FILE_NAME_CHARACTERS].split(), ending])
    plain = re.sub(r"[^-.\w]", "_", name, flags=re.ASCII)
    return f"attachment; filename=\"{plain}\"; filename*=UTF-8''{quote(name)}"
