"""The list of a branch's rounds, the page of one, and the download of its result."""

from itertools import islice
from uuid import UUID

from fastapi import APIRouter, Response

from fedgrove_api.dashboard import results
from fedgrove_api.dashboard.pages import page_router
from fedgrove_api.dashboard.paging import ListPage, PageNumber, older
from fedgrove_api.dashboard.trends import by_metric
from fedgrove_api.dashboard.visits import AtBranch, BranchVisit
from fedgrove_api.queries import lost_rounds
from fedgrove_api.queries.aggregations import load_aggregation, page_of_aggregations
from fedgrove_api.queries.leaves import leaf_names
from fedgrove_api.results.cache import ResultCache
from fedgrove_schema.operator_api import Aggregation

router = page_router(prefix="/branches/{branch_id}/rounds")

_A_PAGE, _MOST_METRICS = 25, 12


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
    aggregation_id: UUID, visit: AtBranch, page: PageNumber = 1, leaves: PageNumber = 1
) -> Response:
    pool = visit.backend.pool
    found = await load_aggregation(pool, visit.branch.id, aggregation_id)
    # A leaf may report on a result that it had no part in.
    rows = await pool.fetch(
        """
        SELECT l.id, name, u.created_at AS arrived_at, size FROM leaves l
        LEFT JOIN uploads u ON u.leaf_id = l.id AND lane_id = $2 AND status = 'held'
        WHERE l.branch_id = $1
        AND (u.id IS NOT NULL OR l.id IN (SELECT leaf_id FROM metrics WHERE lane_id = $2))
        ORDER BY arrival, name
        """,
        *(visit.grant.id, aggregation_id),
    )
    shown = ListPage.of([dict(row) for row in rows], leaves, 50)
    reports = await pool.fetch(
        """
        SELECT leaf_id, mode, data FROM metrics
        WHERE lane_id = $1 AND leaf_id = ANY($2) ORDER BY id
        """,
        *(aggregation_id, [row["id"] for row in shown.rows]),
    )
    lost, complete = found.status in ("refused", "failed"), found.has_result
    return await visit.render(
        "branch_round.html",
        round=found,
        uploads=shown,
        reported=dict(islice(by_metric(reports).items(), _MOST_METRICS)),
        own_loss=await lost_rounds.of_round(pool, visit.grant.id, found.id) if lost else None,
        result=await results.tabulate(visit, found, page, 100) if complete else None,
    )


def downloads(cache: ResultCache) -> APIRouter:
    routes = page_router(prefix=router.prefix)

    @routes.get("/{aggregation_id}/result.npz")
    async def download(aggregation_id: UUID, visit: AtBranch) -> Response:
        result = await cache.find(visit.grant.id, aggregation_id, or_kept=True)
        response = await cache.respond(visit.grant.id, result)
        name = f"run-{result.info.run_number}-round-{result.info.round}.npz"
        response.headers["content-disposition"] = f'attachment; filename="{name}"'
        return response

    return routes
