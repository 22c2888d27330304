"""Charts of a run: what its leaves reported, and where its time went."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

from fedgrove_api.dashboard import charts, wording
from fedgrove_api.dashboard.charts import Axis, Chart, Mark, Readout, Series
from fedgrove_backend.federation.spans import SIZES, Summary, Timing

_MOST_COLUMNS, _MOST_NAMES = 200, 3
_PHASES = ("Until the first upload", "Waiting for the rest", "Aggregating")


@dataclass(frozen=True)
class RoundRange:
    """The rounds of a chart. Each column stands for `size` of them, so there are never many."""

    first: int
    last: int
    size: int

    @classmethod
    def covering(cls, first: int, last: int, run_length: int) -> RoundRange:
        """Return the range of whole columns that holds these rounds."""
        size = next((each for each in SIZES if last - first < each * _MOST_COLUMNS), SIZES[-1])
        return cls((first - 1) // size * size + 1, min(-(-last // size) * size, run_length), size)

    @property
    def positions(self) -> range:
        return range((self.first - 1) // self.size, (self.last - 1) // self.size + 1)


class LeafLine(NamedTuple):
    name: str
    style: str
    values: Series


@dataclass(frozen=True)
class Trend:
    """All that is known of one metric."""

    title: str
    #: The summary of each column that has reports, in order.
    columns: Sequence[Summary]
    #: The summary of the last round that has reports, and that of the whole run.
    latest: Summary
    whole: Summary
    lines: Sequence[LeafLine]
    #: The names of the leaves, by their places.
    names: Sequence[str]
    #: The leaves that have a token, as a mask.
    active: int = 0

    def named(self, leaves: int) -> str:
        found = (name for place, name in enumerate(self.names) if leaves >> place & 1)
        rest = leaves.bit_count() - _MOST_NAMES
        first = ", ".join(islice(found, _MOST_NAMES)) if leaves else ""
        return f"{first} and {rest:,} more" if rest > 0 else first

    def absent(self, column: Summary) -> int:
        """Return the leaves that report this metric, but did not in some round of this column."""
        return self.whole.ever & ~column.always


def metric_chart(trend: Trend, rounds: RoundRange) -> Chart:
    lows, highs, means, of_all = (dict[int, float]() for _ in range(4))
    for each in trend.columns:
        if each.lowest and each.highest:
            lows |= dict.fromkeys((each.first, each.last), each.lowest[0])
            highs |= dict.fromkeys((each.first, each.last), each.highest[0])
        points = {at: mean for mean, at in filter(None, (each.lowest_mean, each.highest_mean))}
        points[each.last] = each.last_mean
        if each.first_diverged:
            points[each.first_diverged] = math.nan
        means |= points
        of_all |= dict.fromkeys(points, math.nan) if trend.absent(each) else points
    lines = [
        each._replace(values=charts.thinned(each.values, rounds.size))
        for each in trend.lines
        if each.values
    ]
    values = [*lows.values(), *highs.values(), *(v for each in lines for v in each.values.values())]
    finite = [value for value in values if not math.isnan(value)]
    x = Axis.of_rounds(rounds.first, rounds.last)
    y = Axis.over(finite) if finite else replace(Axis.over([0]), ticks=[])

    marks = []
    if lows and len(lines) < trend.whole.ever.bit_count():
        marks.append(Mark("band", "Range of the leaves", charts.band(x, y, lows, highs)))
    for name, style, own in lines:
        marks += charts.line(style, name, x, y, own)
    if any(map(trend.absent, trend.columns)):
        marks += charts.line("partial", "Mean without some leaves", x, y, means)
    if not all(map(trend.absent, trend.columns)):
        marks += charts.line("mean", "Unweighted mean", x, y, of_all)

    write = wording.numbers([*finite, *means.values()])
    by_position = _by_position(lines, rounds.size)
    readouts = {
        each.last: Readout(
            "\n".join(_readout(trend, each, by_position[(each.last - 1) // rounds.size], write)),
            "diverged" if each.diverged else "partial" if trend.absent(each) else "",
        )
        for each in trend.columns
    }
    columns, latest = charts.columns(x, readouts), write(trend.latest.last_mean)
    cautions = dict(_cautions(trend, rounds))
    return Chart(trend.title, latest, trend.latest.last, x, y, marks, columns, cautions)


def _by_position(lines: Sequence[LeafLine], size: int) -> dict[int, list[tuple[str, list[float]]]]:
    """Return the name and the values of each line, for each column."""
    found = defaultdict(list)
    for name, _, values in lines:
        own = defaultdict(list)
        for at, value in values.items():
            own[(at - 1) // size].append(value)
        for position, each in own.items():
            found[position].append((name, each))
    return found


def _readout(
    trend: Trend,
    column: Summary,
    lines: Sequence[tuple[str, list[float]]],
    write: Callable[[float], str],
) -> Iterator[str]:
    def extent(values: Sequence[float]) -> str:
        finite = sorted({value for value in values if not math.isnan(value)})
        ends = [" to ".join(map(write, finite[:1] + finite[1:][-1:]))] if finite else []
        return ", and ".join(ends + [write(math.nan)] * any(map(math.isnan, values)))

    is_one = column.first == column.last
    yield f"Round {column.last:,}" if is_one else f"Rounds {column.first:,} to {column.last:,}"
    means = [point[0] for point in (column.lowest_mean, column.highest_mean) if point]
    leaves = wording.count(column.ever.bit_count(), "leaf", "leaves")
    yield f"Mean of {leaves}: {extent(means + [math.nan] * bool(column.diverged))}"
    if column.diverged:
        when = "" if is_one else f", {_diverged_rounds(column)}"
        yield f"Not finite at {trend.named(column.diverged)}{when}"
    if absent := trend.absent(column):
        yield f"No report from {trend.named(absent)}{'' if is_one else ' in some rounds'}"
    if not is_one or len(lines) < column.ever.bit_count():
        for word, reading in (("Highest", column.highest), ("Lowest", column.lowest)):
            if reading:
                value, at, leaf = reading
                when = "" if is_one else f" in round {at:,}"
                yield f"{word}: {write(value)}, at {trend.names[leaf]}{when}"
    for name, values in lines:
        yield f"{name}: {extent(values)}"


def _diverged_rounds(summary: Summary) -> str:
    if summary.diverged_rounds == 1:
        return f"in round {summary.first_diverged:,}"
    return f"in {summary.diverged_rounds:,} rounds from round {summary.first_diverged:,}"


def _cautions(trend: Trend, rounds: RoundRange) -> Iterator[tuple[str, str]]:
    whole, latest = trend.whole, trend.latest
    if whole.diverged:
        yield "diverged", f"Not finite at {trend.named(whole.diverged)}, {_diverged_rounds(whole)}."
    if absent := trend.absent(latest):
        yield "partial", f"Round {latest.last:,} has no report from {trend.named(absent)}."
    if silent := trend.active & ~whole.ever:
        yield "silent", f"Never reported by {trend.named(silent)}."
    # The reports on the newest round may be on their way.
    if latest.last < rounds.last - 1:
        yield "old", f"Last reported for round {latest.last:,} of {rounds.last:,}."


def time_chart(slowest: Sequence[Timing], latest: Timing, rounds: RoundRange) -> Chart:
    """`slowest` holds the slowest round of each column."""
    size = rounds.size
    phases: Mapping[int, Sequence[float]] = {
        (at - 1) // size * size + (size + 1) // 2: phases_s for at, phases_s in slowest
    }
    x = Axis.of_rounds(rounds.first, rounds.last, size * max((12 - len(phases)) / 2, 0.5))
    longest = max(map(sum, phases.values()))
    y = Axis.over([0, longest], *wording.unit_for(longest / 2))
    width = 0.72 * 100 * size / float(x.high - x.low)
    stacked = [{at: sum(each[:top]) for at, each in phases.items()} for top in range(4)]
    marks = [
        Mark(
            f"bars phase{index}", name, charts.bars(x, y, stacked[index], stacked[index + 1], width)
        )
        for index, name in enumerate(_PHASES)
    ]
    among = ", the slowest in its column" if size > 1 else ""
    readouts = {
        middle: Readout(
            f"Round {at:,}{among}\n"
            + "\n".join(f"{n}: {wording.duration(s)}" for n, s in zip(_PHASES, each, strict=True))
        )
        for middle, (at, each) in zip(phases, slowest, strict=True)
    }
    total = wording.duration(sum(latest.phases_s))
    return Chart("Time per round", total, latest.round, x, y, marks, charts.columns(x, readouts))
