"""The geometry of charts. Positions are percentages, so that a chart fits any width."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import groupby, pairwise
from typing import NamedTuple, Self

#: Values by round. A NaN breaks the line.
type Series = Mapping[int, float]


class Tick(NamedTuple):
    at: float
    label: str


@dataclass(frozen=True)
class Axis:
    low: Decimal
    high: Decimal
    ticks: list[Tick]

    @classmethod
    def over(cls, values: Iterable[float], unit: str = "", size: float = 1) -> Self:
        """Return an axis that covers the values, with round ticks in multiples of `size`."""
        # Decimals, because the ticks around a diverging loss can lie beyond the largest float.
        every, scale = list(values), Decimal(str(size))
        low, high = (Decimal(str(end)) / scale for end in (min(every), max(every)))
        if high - low <= abs(low) / 10**12:
            margin = abs(low) / 10 or Decimal(1)
            low, high = low - margin if low else low, high + margin
        step = _round_step((high - low) / 4)
        first, last = math.floor(low / step), math.ceil(high / step)
        ticks = [
            Tick(100 * (mark - first) / (last - first), f"{_label(mark * step)} {unit}".strip())
            for mark in range(first, last + 1)
        ]
        return cls(first * step * scale, last * step * scale, ticks)

    @classmethod
    def of_rounds(cls, first: int, last: int, margin: float = 0) -> Self:
        margin = margin or (0.5 if first == last else 0)
        axis = cls(Decimal(first - margin), Decimal(last + margin), [])
        step = max(int(_round_step(Decimal(max(last - first, 1)) / (5 if last < 10_000 else 3))), 1)
        marks = range(-(-first // step) * step, last + 1, step)
        axis.ticks.extend(Tick(axis.at(mark), f"{mark:,}") for mark in marks)
        return axis

    @property
    def widest(self) -> str:
        return max((tick.label for tick in self.ticks), key=len, default="")

    def at(self, value: float) -> float:
        return round(float(100 * (Decimal(str(value)) - self.low) / (self.high - self.low)), 2)


class Mark(NamedTuple):
    """A line, band or set of bars, with the class that colours it."""

    style: str
    label: str
    path: str


class Readout(NamedTuple):
    """The text that gives a round's values, and the class that flags trouble in them."""

    text: str
    flag: str = ""


class Column(NamedTuple):
    """The vertical strip of a chart that shows its readout when it is pointed at or stepped to."""

    round: int
    middle: float
    left: float
    width: float
    text: str
    flag: str


@dataclass(frozen=True)
class Chart:
    title: str
    #: The latest value, which stands beside the title, and its round.
    latest: str
    latest_round: int
    x: Axis
    y: Axis
    marks: list[Mark]
    columns: list[Column]
    #: What must be known to read the chart rightly, by the flag that each sentence explains.
    cautions: dict[str, str] = field(default_factory=dict)


def line(style: str, label: str, x: Axis, y: Axis, series: Series) -> list[Mark]:
    """Return a line, and dots for the points that it joins to no other."""
    stretches = groupby(sorted(series.items()), lambda point: math.isnan(point[1]))
    pieces = [_points(x, y, dict(points)) for is_gap, points in stretches if not is_gap]
    joined = "".join(f"M{'L'.join(piece)}" for piece in pieces if piece[1:])
    # A line of no length, with round caps, is a dot.
    dots = "".join(f"M{piece[0]}h0" for piece in pieces if not piece[1:])
    return [
        Mark(f"line {style}", label, joined),
        *([Mark(f"line {style} lone", "", dots)] if dots else []),
    ]


def thinned(series: Series, size: int) -> Series:
    """Keep the lowest, the highest and the last value of each `size` rounds, and its first NaN."""
    kept: dict[int, float] = {}
    for _, span in groupby(sorted(series), lambda at: (at - 1) // size):
        rounds = list(span)
        finite = sorted((at for at in rounds if not math.isnan(series[at])), key=series.__getitem__)
        gaps = [at for at in rounds if math.isnan(series[at])]
        kept |= {at: series[at] for at in (*finite[:1], *finite[-1:], *gaps[:1], rounds[-1])}
    return kept


def band(x: Axis, y: Axis, lows: Series, highs: Series) -> str:
    return f"M{'L'.join(_points(x, y, highs) + _points(x, y, lows)[::-1])}Z"


def bars(x: Axis, y: Axis, bottoms: Series, tops: Series, width: float) -> str:
    return "".join(
        f"M{x.at(at) - width / 2:.2f} {100 - y.at(bottoms[at]):.2f}V{100 - y.at(top):.2f}"
        f"h{width:.2f}V{100 - y.at(bottoms[at]):.2f}Z"
        for at, top in tops.items()
    )


def columns(x: Axis, readouts: Mapping[int, Readout]) -> list[Column]:
    middles = [x.at(at) for at in readouts]
    edges = [0, *((a + b) / 2 for a, b in pairwise(middles)), 100]
    return [
        Column(at, middle, round(left, 2), round(right - left, 2), *readouts[at])
        for at, middle, left, right in zip(readouts, middles, edges, edges[1:], strict=False)
    ]


def _points(x: Axis, y: Axis, series: Series) -> list[str]:
    return [f"{x.at(at)} {100 - y.at(value):.2f}" for at, value in sorted(series.items())]


def _round_step(least: Decimal) -> Decimal:
    power = Decimal(10) ** least.adjusted()
    return next(power * each for each in (1, 2, 5, 10) if power * each >= least * Decimal("0.85"))


def _label(tick: Decimal) -> str:
    tick = tick.normalize()
    return f"{tick:,f}" if -5 <= tick.adjusted() < 9 else f"{tick:e}"
