"""A branch's first page: the open round and what holds it up, the charts, and the latest rounds."""

from typing import Annotated

from fastapi import Query, Response

from fedgrove_api.dashboard import rounds
from fedgrove_api.dashboard.pages import page_router
from fedgrove_api.dashboard.run_figures import View, figures
from fedgrove_api.dashboard.visits import AtBranch
from fedgrove_api.queries import run_reports

router = page_router()


@router.get("/branches/{branch_id}")
async def run(visit: AtBranch, view: Annotated[View, Query()]) -> Response:
    pool, branch = visit.backend.pool, visit.branch
    leaves = await visit.leaves()
    report = await run_reports.report(pool, branch, leaves, visit.shared["loss"])
    fates, names = report.fates, set(report.waiting_for)
    awaited = [leaf for leaf in leaves if leaf.name in names]
    latest = await rounds.summaries(visit, 6)
    return await visit.render(
        "branch_run.html",
        uploaded=[leaf for leaf in leaves if leaf.uploaded],
        # Only the first few are named, so those in trouble come first.
        awaited=sorted(awaited, key=lambda leaf: (leaf.name not in fates, leaf.connected)),
        report=report,
        fates=fates,
        rounds=latest,
        **await figures(visit, view, leaves),
    )
