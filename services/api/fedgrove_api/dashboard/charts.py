"""The geometry of charts. Positions are percentages, so that a chart fits any width."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

type Series = Mapping[int, float]


class Tick(NamedTuple):
    at: float
    label: str


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: list[Tick]

    @classmethod
    def over(cls, values: Iterable[float], unit: str = "", size: float = 1) -> Self:
        """Return an axis that covers the values, with round ticks in multiples of `size`."""
        low, high = min(every := list(values)) / size, max(every) / size
        if high - low <= max(abs(low) * 1e-9, 1e-300):
            margin = max(abs(low) / 10, 1e-290) if low else 1
            low, high = low - margin if low else 0, high + margin
        step = _round_step((high - low) / 4)
        first, last = math.floor(low / step), math.ceil(high / step)
        digits = max(len(str(max(abs(first), abs(last)))) + 1, 5)
        ticks = [
            Tick(100 * (mark - first) / (last - first), f"{mark * step:,.{digits}g} {unit}".strip())
            for mark in range(first, last + 1)
        ]
        return cls(first * step * size, last * step * size, ticks)

    @classmethod
    def of_rounds(cls, first: int, last: int, margin: float = 0) -> Self:
        margin = margin or (0.5 if first == last else 0)
        axis = cls(first - margin, last + margin, [])
        step = max(int(_round_step(max(last - first, 1) / (5 if last < 10_000 else 3))), 1)
        marks = range(-(-first // step) * step, last + 1, step)
        axis.ticks.extend(Tick(axis.at(mark), f"{mark:,}") for mark in marks)
        return axis

    def at(self, value: float) -> float:
        return round(100 * ((value - self.low) / (self.high - self.low)), 2)


class Mark(NamedTuple):
    """A line, band or set of bars, with the class that colours it."""

    style: str
    label: str
    path: str


class Column(NamedTuple):
    """The vertical strip of a chart that shows a round's values when the pointer is over it."""

    left: float
    width: float
    text: str


@dataclass(frozen=True)
class Chart:
    title: str
    note: str
    #: The latest value, which stands beside the title.
    latest: str
    x: Axis
    y: Axis
    marks: list[Mark]
    columns: list[Column]


def line(style: str, label: str, x: Axis, y: Axis, series: Series) -> Mark:
    lone = " lone" if len(series) == 1 else ""  # A line of no length, with round caps, is a dot.
    return Mark(f"line {style}{lone}", label, f"M{'L'.join(_points(x, y, series))}h0")


def band(x: Axis, y: Axis, lows: Series, highs: Series) -> str:
    return f"M{'L'.join(_points(x, y, highs) + _points(x, y, lows)[::-1])}Z"


def bars(x: Axis, y: Axis, bottoms: Series, tops: Series, width: float) -> str:
    return "".join(
        f"M{x.at(at) - width / 2:.2f} {100 - y.at(bottoms[at]):.2f}V{100 - y.at(top):.2f}"
        f"h{width:.2f}V{100 - y.at(bottoms[at]):.2f}Z"
        for at, top in tops.items()
    )


def columns(x: Axis, texts: Mapping[int, str]) -> list[Column]:
    middles = [x.at(at) for at in texts]
    edges = [0, *((a + b) / 2 for a, b in pairwise(middles)), 100]
    return [
        Column(round(left, 2), round(right - left, 2), text)
        for left, right, text in zip(edges, edges[1:], texts.values(), strict=False)
    ]


def _points(x: Axis, y: Axis, series: Series) -> list[str]:
    return [f"{x.at(at)} {100 - y.at(value):.2f}" for at, value in sorted(series.items())]


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(power * each for each in (1, 2, 5, 10, 20) if power * each >= least * 0.85)
