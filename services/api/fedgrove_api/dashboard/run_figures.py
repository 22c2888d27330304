"""The figures on a branch's first page: its latest result, its charts, and other reports."""

import asyncio
import json
import math
from datetime import datetime
from itertools import islice
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from fedgrove_api.dashboard import results, wording
from fedgrove_api.dashboard.paging import older
from fedgrove_api.dashboard.run_charts import ChartView, run_charts
from fedgrove_api.dashboard.visits import BranchVisit
from fedgrove_api.queries.aggregations import load_aggregation
from fedgrove_schema.metrics import numbers_in
from fedgrove_schema.operator_api import Aggregation, Leaf
from fedgrove_schema.services import PerField

_BASELINES, _MOST_NUMBERS = 8, 200


class View(ChartView):
    #: The cursor of the reports outside any round.
    before: Annotated[int, Field(ge=0, lt=2**63)] = 0


class Baseline(NamedTuple):
    """A report that belongs to no round, such as how a site does on its own."""

    id: int
    leaf_name: str
    at: datetime
    #: Its first numbers, by name, with those that are not finite in front.
    values: dict[str, float]
    has_more: bool


async def figures(visit: BranchVisit, view: View, leaves: list[Leaf]) -> dict[str, Any]:
    """Return the variables of `run_figures.html`."""
    shown = await _newest_round(visit) if isinstance(visit.branch.service, PerField) else None
    found = await _baselines(visit, view.before)
    baselines = found[:_BASELINES]
    return {
        "shown": shown,
        "result": shown and await results.tabulate(visit, shown, 1, 12),
        "baselines": baselines,
        "older_baselines": older(found, _BASELINES),
        "write_baseline": wording.numbers(v for each in baselines for v in each.values.values()),
        "view": view,
        **await run_charts(visit, view, leaves),
    }


async def _newest_round(visit: BranchVisit) -> Aggregation | None:
    pool, branch_id = visit.backend.pool, visit.branch.id
    lane_id = await pool.fetchval(
        """
        SELECT id FROM lanes WHERE branch_id = $1 AND round IS NOT NULL
        ORDER BY run_number DESC, round DESC LIMIT 1
        """,
        branch_id,
    )
    return await load_aggregation(pool, branch_id, lane_id) if lane_id else None


async def _baselines(visit: BranchVisit, before: int) -> list[Baseline]:
    rows = await visit.backend.pool.fetch(
        """
        SELECT m.id, name, at, data::text FROM metrics m JOIN leaves ON leaves.id = leaf_id
        WHERE m.branch_id = $1 AND lane_id IS NULL AND m.id < coalesce($2, 9223372036854775807)
        ORDER BY m.id DESC LIMIT $3
        """,
        *(visit.grant.id, before or None, _BASELINES + 1),
    )
    return await asyncio.to_thread(lambda: [_baseline(*row) for row in rows])


def _baseline(report_id: int, leaf_name: str, at: datetime, text: str) -> Baseline:
    numbers = numbers_in(json.loads(text))
    first = sorted(islice(numbers, _MOST_NUMBERS), key=lambda each: not math.isnan(each[1]))
    return Baseline(report_id, leaf_name, at, dict(first), next(numbers, None) is not None)
