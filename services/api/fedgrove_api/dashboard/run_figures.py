"""The figures on a branch's first page: its latest result, its charts, and other reports."""

from datetime import datetime
from typing import Annotated, Any, Literal

from fastapi import Query

from fedgrove_api.dashboard import results, rounds, trends
from fedgrove_api.dashboard.trends import RoundRange
from fedgrove_api.dashboard.visits import BranchVisit
from fedgrove_schema.model import Model
from fedgrove_schema.operator_api import Leaf
from fedgrove_schema.services import PerField

_MOST_CHARTS, _RECENT_ROUNDS = 5, 50


class View(Model):
    """What the charts are to show."""

    run: Annotated[int, Query(ge=0, lt=2**31)] = 0
    span: Literal["all", "recent"] = "all"
    metric: str = ""
    leaf: str = ""


async def figures(visit: BranchVisit, view: View, leaves: list[Leaf]) -> dict[str, Any]:
    """Return the variables of `run_figures.html`."""
    analytics = isinstance(visit.branch.service, PerField)
    newest = next((each for each in await rounds.summaries(visit, 6) if each.round), None)
    shown = newest if analytics and newest and newest.has_result else None
    return {
        "shown": shown,
        "result": shown and await results.tabulate(visit, shown, 1, 12),
        "baselines": await _baselines(visit),
        "view": view,
        **await _charts(visit, view, leaves),
    }


async def _baselines(visit: BranchVisit) -> list[tuple[str, datetime, list[tuple[str, float]]]]:
    """Return the newest reports that belong to no round, such as a site's local baseline."""
    rows = await visit.backend.pool.fetch(
        """
        SELECT name, at, data FROM metrics m JOIN leaves ON leaves.id = leaf_id
        WHERE m.branch_id = $1 AND lane_id IS NULL ORDER BY m.id DESC LIMIT $2
        """,
        *(visit.grant.id, trends.MOST_LINES),
    )
    return [(name, at, list(trends.numbers_in(data))) for name, at, data in rows]


async def _charts(visit: BranchVisit, view: View, leaves: list[Leaf]) -> dict[str, Any]:
    pool, branch = visit.backend.pool, visit.branch
    rows = await pool.fetch(
        """
        SELECT run, (SELECT max(round) FROM lanes WHERE branch_id = $1 AND run_number = run)
        FROM generate_series($2::int, greatest($2 - 200, 1), -1) AS run
        """,
        *(branch.id, branch.run_number),
    )
    lengths = {row[0]: row[1] for row in rows if row[1]}
    run_number = view.run if view.run in lengths else max(lengths, default=0)
    if not run_number:
        return {"charts": []}
    last = lengths[run_number]
    first = max(last - _RECENT_ROUNDS + 1, 1) if view.span == "recent" else 1
    charted = RoundRange(branch.id, run_number, first, last)
    metrics, note = await trends.read_metrics(pool, charted, len(leaves))
    few = leaves if len(leaves) <= trends.MOST_LINES else []
    chosen = [leaf for leaf in leaves if leaf.name == view.leaf][: trends.MOST_LINES]
    drawn = {leaf.id: leaf.name for leaf in chosen or few}
    titles = [view.metric] if view.metric in metrics else list(metrics)[:_MOST_CHARTS]
    charts = [trends.metric_chart(title, note, metrics[title], drawn) for title in titles]
    return {
        "lengths": lengths,
        "charted_run": run_number,
        "charts": [*charts, await trends.time_chart(pool, charted)],
        "metrics": list(metrics),
        "leaf_names": [leaf.name for leaf in leaves],
        "recent": _RECENT_ROUNDS,
    }
