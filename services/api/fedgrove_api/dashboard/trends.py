"""Charts of a run: what its leaves reported, and where its time went."""

import asyncio
import json
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from statistics import fmean
from uuid import UUID

from fedgrove_api.dashboard import charts, wording
from fedgrove_api.dashboard.charts import Axis, Chart, Mark
from fedgrove_backend.db.pool import Queryable

#: With more leaves than this, a chart shows their range and not a line for each.
MOST_LINES = 8
_MOST_REPORTS, _MOST_POINTS, _MOST_BARS = 10_000, 200, 80
#: How far back from a sampled round to look for one with reports.
_LOOK_BACK = 25
_PHASES = ("Until the first upload", "Waiting for the rest", "Aggregating")

#: A metric's values, by round and then by leaf.
type Reports = dict[int, dict[UUID, float]]


@dataclass(frozen=True)
class RoundRange:
    """Some rounds of a run. A long one is sampled, so a chart costs the same at any length."""

    branch_id: UUID
    run_number: int
    first: int
    last: int

    def stride(self, most: int) -> int:
        return math.ceil((self.last - self.first + 1) / most)

    def sample(self, stride: int) -> list[int]:
        return list(range(self.last, self.first - 1, -stride))

    def note(self, stride: int) -> str:
        return f"one round in {stride:,} is drawn" if stride > 1 else ""


def numbers_in(report: object, prefix: str = "") -> Iterator[tuple[str, float]]:
    """Yield the numbers of a report, which may nest them in objects, by their dotted names."""
    for key, value in report.items() if isinstance(report, dict) else [("value", report)]:
        if type(value) is dict:
            yield from numbers_in(value, f"{prefix}{key}.")
        elif (type(value) is float or type(value) is int) and abs(value) < 1e300:
            yield prefix + key, value


def by_metric(reports: Iterable[tuple[UUID, str, object]]) -> dict[str, dict[UUID, float]]:
    """Group a round's (leaf, mode, data) by metric. If a leaf reported twice, the later counts."""
    metrics: dict[tuple[str, str], dict[UUID, float]] = defaultdict(dict)
    for leaf_id, mode, data in reports:
        for name, value in numbers_in(data):
            metrics[name, mode][leaf_id] = value
    return {f"{name} ({mode})": values for (name, mode), values in sorted(metrics.items())}


async def read_metrics(
    database: Queryable, rounds: RoundRange, leaves: int
) -> tuple[dict[str, Reports], str]:
    """Return each metric's reports by its title, and a note on the sampling."""
    stride = rounds.stride(min(max(_MOST_REPORTS // max(leaves, 1), 5), _MOST_POINTS))
    rows = await database.fetch(
        """
        SELECT round, leaves, modes, reports::text
        FROM unnest($4::int[]) AS sampled, LATERAL (
            SELECT id, round FROM lanes WHERE branch_id = $1 AND run_number = $2
            AND round BETWEEN greatest(sampled - $5 + 1, $3) AND sampled
            AND (SELECT true FROM metrics WHERE lane_id = lanes.id LIMIT 1)
            ORDER BY round DESC LIMIT 1
        ) AS lane, LATERAL (
            SELECT array_agg(leaf_id) AS leaves, array_agg(mode) AS modes, json_agg(data) AS reports
            FROM (SELECT * FROM metrics WHERE lane_id = lane.id ORDER BY id) AS each
        ) AS report
        """,
        *(
            rounds.branch_id,
            rounds.run_number,
            rounds.first,
            {*rounds.sample(stride), rounds.first},
        ),
        min(stride, _LOOK_BACK),
    )
    metrics: dict[str, Reports] = defaultdict(dict)
    for round_number, leaf_ids, modes, reports in rows:
        for title, values in by_metric(
            zip(leaf_ids, modes, json.loads(reports), strict=True)
        ).items():
            metrics[title][round_number] = values
        await asyncio.sleep(0)  # The leaves' requests share this event loop.
    return dict(sorted(metrics.items())), rounds.note(stride)


def metric_chart(title: str, note: str, reports: Reports, drawn: Mapping[UUID, str]) -> Chart:
    """`drawn` names the leaves that get a line of their own."""
    reports = dict(sorted(reports.items()))
    means = {at: fmean(values.values()) for at, values in reports.items()}
    lows = {at: min(values.values()) for at, values in reports.items()}
    highs = {at: max(values.values()) for at, values in reports.items()}
    x, y = Axis.of_rounds(min(reports), max(reports)), Axis.over([*lows.values(), *highs.values()])
    marks = []
    if any(values.keys() - drawn.keys() for values in reports.values()):
        marks.append(Mark("band", "Range of the leaves", charts.band(x, y, lows, highs)))
    for index, (leaf, name) in enumerate(drawn.items()):
        if own := {at: values[leaf] for at, values in reports.items() if leaf in values}:
            marks.append(charts.line(f"c{index}", name, x, y, own))
    marks.append(charts.line("mean", "Unweighted mean", x, y, means))
    texts = {
        at: "\n".join(
            [
                f"Round {at:,}",
                f"Mean of {wording.count(len(values), 'leaf', 'leaves')}: {means[at]:.4g}",
                *(f"{name}: {values[leaf]:.4g}" for leaf, name in drawn.items() if leaf in values),
            ]
        )
        for at, values in reports.items()
    }
    return Chart(title, note, f"{means[max(means)]:.4g}", x, y, marks, charts.columns(x, texts))


async def time_chart(database: Queryable, rounds: RoundRange) -> Chart:
    stride = rounds.stride(_MOST_BARS)
    rows = await database.fetch(
        """
        SELECT round, date_part('epoch', opened_at - (
                SELECT finished_at FROM lanes WHERE branch_id = $1 AND number = this.number - 1
                AND run_number = $2 AND status = 'complete'
            )),
            date_part('epoch', closed_at - opened_at), date_part('epoch', finished_at - closed_at)
        FROM lanes this WHERE branch_id = $1 AND run_number = $2 AND round = ANY($3) ORDER BY round
        """,
        *(rounds.branch_id, rounds.run_number, rounds.sample(stride)),
    )
    phases = {row[0]: [max(seconds or 0, 0) for seconds in row[1:]] for row in rows}
    x = Axis.of_rounds(min(phases), max(phases), stride * max((12 - len(phases)) / 2, 0.5))
    longest = max(map(sum, phases.values()))
    y = Axis.over([0, longest], *wording.unit_for(longest / 2))
    width = 0.72 * 100 * stride / (x.high - x.low)
    stacked = [{at: sum(each[:top]) for at, each in phases.items()} for top in range(4)]
    marks = [
        Mark(
            f"bars phase{index}", name, charts.bars(x, y, stacked[index], stacked[index + 1], width)
        )
        for index, name in enumerate(_PHASES)
    ]
    texts = {
        at: f"Round {at:,}\n"
        + "\n".join(f"{n}: {wording.duration(s)}" for n, s in zip(_PHASES, each, strict=True))
        for at, each in phases.items()
    }
    latest = wording.duration(sum(phases[max(phases)]))
    return Chart(
        "Time per round", rounds.note(stride), latest, x, y, marks, charts.columns(x, texts)
    )
