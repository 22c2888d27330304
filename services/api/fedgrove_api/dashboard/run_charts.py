"""Chooses the run, rounds, metrics and leaves that the charts show, and reads their values."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal
from uuid import UUID

from pydantic import BeforeValidator, Field

from fedgrove_api.dashboard import trends
from fedgrove_api.dashboard.charts import Chart
from fedgrove_api.dashboard.paging import ListPage, PageNumber
from fedgrove_api.dashboard.trends import LeafLine, RoundRange, Trend
from fedgrove_api.dashboard.visits import BranchVisit
from fedgrove_backend.federation import branches, reported, summaries
from fedgrove_backend.federation.spans import MOST_METRICS, SIZES, Key, Span
from fedgrove_schema.metrics import in_natural_order
from fedgrove_schema.model import Model
from fedgrove_schema.operator_api import Leaf

#: With more leaves than there are colours, a chart shows their range and not a line for each.
_COLOURS = 8
#: The leaves' own lines are drawn from their reports, for at most so many rounds times leaves.
_MOST_REPORTS = 3000
#: A leaf may report on a round many times or at length, so what is read has its own limits.
_MOST_ROWS, _MOST_BYTES = 4 * _MOST_REPORTS, 2 * 1024**2
_A_PAGE, _RECENT_ROUNDS = 5, 50
#: How long a page may spend on rounds that the sweeper has yet to summarise.
_CATCH_UP_S = 0.3

#: It is 0 if its control was left blank.
Number = Annotated[int, BeforeValidator(lambda text: text or 0), Field(ge=0, lt=2**31)]


class ChartView(Model):
    """What the charts are to show."""

    run: Number = 0
    span: Literal["all", "recent"] = "all"
    first: Number = 0
    last: Number = 0
    metric: str = ""
    metrics: PageNumber = 1
    leaf: str = ""

    def rounds(self, run_length: int) -> RoundRange:
        first, last = self.first or 1, self.last or run_length
        if self.span == "recent" and not (self.first or self.last):
            first = max(run_length - _RECENT_ROUNDS + 1, 1)
        first, last = sorted(min(end, run_length) for end in (first, last))
        return RoundRange.covering(first, last, run_length)


async def run_charts(visit: BranchVisit, view: ChartView, leaves: list[Leaf]) -> dict[str, Any]:
    """Return the variables of `run_charts.html`."""
    pool, branch_id = visit.backend.pool, visit.branch.id
    lengths = await _run_lengths(visit)
    if not lengths:
        return {"lengths": lengths}
    run = view.run if view.run in lengths else max(lengths)
    rounds = view.rounds(lengths[run])
    is_whole = await summaries.catch_up(pool, branch_id, _CATCH_UP_S)

    async def read(size: int, at: Sequence[int], titles: list[str] | None = None) -> list[Span]:
        keys = [Key(run, size, position) for position in at]
        return list((await summaries.read(pool, branch_id, keys, titles)).values())

    largest = await read(SIZES[-1], RoundRange(1, lengths[run], SIZES[-1]).positions)
    whole = Span.of_parts(largest) if largest else None
    metrics = whole.metrics if whole else {}
    titles = sorted(metrics, key=lambda each: (not metrics[each].diverged, in_natural_order(each)))
    page = ListPage.of([view.metric] if view.metric in metrics else titles, view.metrics, _A_PAGE)
    shown = list(page.rows)

    spans = await read(rounds.size, rounds.positions, shown)
    columns = {
        t: found for t in shown if (found := [s.metrics[t] for s in spans if t in s.metrics])
    }
    ends = {rounds.last, *(each[-1].last for each in columns.values())}
    last = {span.slowest.round: span for span in await read(1, [at - 1 for at in ends], shown)}
    styles = _styles(leaves, view.leaf) if columns else {}
    most_rounds = _MOST_REPORTS // max(len(styles), 1)
    has_lines = rounds.last - rounds.first < most_rounds
    lanes = await _lanes(visit, run, rounds) if styles and has_lines else {}
    is_busy = await reported.exceed(pool, lanes, styles, _MOST_ROWS, _MOST_BYTES)
    names = await branches.leaf_names(pool, branch_id)
    lines = await _lines(visit, lanes, shown, styles if lanes and not is_busy else {}, names)

    with_tokens = {leaf.id for leaf in leaves if not leaf.revoked}
    active = sum(1 << place for place, leaf in enumerate(names) if leaf in with_tokens)

    def draw() -> list[Chart]:
        drawn = []
        for title, each in columns.items():
            # The summaries are discarded if a leaf is deleted between two of the reads.
            if (span := last.get(each[-1].last)) and (latest := span.metrics.get(title)):
                trend = Trend(
                    title, each, latest, metrics[title], lines[title], [*names.values()], active
                )
                drawn.append(trends.metric_chart(trend, rounds))
        if spans and rounds.last in last:
            slowest = [span.slowest for span in spans]
            drawn.append(trends.time_chart(slowest, last[rounds.last].slowest, rounds))
        return drawn

    return {
        "lengths": lengths,
        "charted_run": run,
        "charted": rounds,
        "is_whole": is_whole,
        "charts": await asyncio.to_thread(draw),
        "metrics": titles,
        "metric_page": page,
        "diverged": [title for title in titles if metrics[title].diverged],
        "unreported": [title for title in shown if title not in columns],
        "cut_at": MOST_METRICS if whole and whole.is_cut else None,
        "lines_up_to": most_rounds if styles and not has_lines else None,
        "is_busy": is_busy,
        "leaf_names": [leaf.name for leaf in leaves],
        "recent": _RECENT_ROUNDS,
    }


async def _run_lengths(visit: BranchVisit) -> dict[int, int]:
    """Return the number of rounds of each run that had any, newest first."""
    rows = await visit.backend.pool.fetch(
        """
        SELECT run, (SELECT max(round) FROM lanes WHERE branch_id = $1 AND run_number = run)
        FROM generate_series($2::int, 1, -1) AS run
        """,
        *(visit.branch.id, visit.branch.run_number),
    )
    return {run: length for run, length in rows if length}


def _styles(leaves: list[Leaf], chosen: str) -> dict[UUID, str]:
    """Return the colour of each leaf that gets a line. Choosing a leaf does not change it."""
    styles = {leaf.id: f"c{index % _COLOURS}" for index, leaf in enumerate(leaves)}
    if leaf := next((leaf for leaf in leaves if leaf.name == chosen), None):
        return {leaf.id: styles[leaf.id]}
    return styles if len(styles) <= _COLOURS else {}


async def _lanes(visit: BranchVisit, run: int, rounds: RoundRange) -> dict[UUID, int]:
    """Return these rounds' numbers, by their ids."""
    rows = await visit.backend.pool.fetch(
        """
        SELECT id, round FROM lanes
        WHERE branch_id = $1 AND run_number = $2 AND round BETWEEN $3 AND $4
        """,
        *(visit.branch.id, run, rounds.first, rounds.last),
    )
    return {row[0]: row[1] for row in rows}


async def _lines(
    visit: BranchVisit,
    lanes: Mapping[UUID, int],
    titles: list[str],
    styles: Mapping[UUID, str],
    names: Mapping[UUID, str],
) -> dict[str, list[LeafLine]]:
    """Return the lines of these leaves, for each metric."""
    if not styles:
        return {title: [] for title in titles}
    reports = await reported.on_lanes(visit.backend.pool, visit.branch.id, lanes, styles)

    def values(title: str, place: int) -> dict[int, float]:
        every = ((at, reports[lane_id].metrics.get(title, {})) for lane_id, at in lanes.items())
        return {at: by_leaf[place] for at, by_leaf in every if place in by_leaf}

    drawn = [(place, leaf) for place, leaf in enumerate(names) if leaf in styles]
    return {
        title: [LeafLine(names[leaf], styles[leaf], values(title, place)) for place, leaf in drawn]
        for title in titles
    }
