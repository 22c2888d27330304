"""Summarises a span of rounds so that no metric, extreme or value that is not finite is lost.

A set of leaves is a bit mask, in which a leaf's bit is its place among all that the branch has had.
"""

import json
import math
import operator
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from typing import NamedTuple, Self

from fedgrove_schema.metrics import in_natural_order

MOST_METRICS = 1000
#: A span is made of this many spans of the next smaller size.
PARTS = 4
SIZES = [PARTS**power for power in range(9)]

#: A value and its round.
type Point = tuple[float, int]
#: A value, its round and the place of the leaf that reported it.
type Reading = tuple[float, int, int]


class Summary(NamedTuple):
    """One metric over some rounds. An extreme is None if there was no finite value for it."""

    #: The first and the last round in which it was reported.
    first: int
    last: int
    #: A round's mean is NaN if any of its values is.
    last_mean: float
    lowest_mean: Point | None
    highest_mean: Point | None
    lowest: Reading | None
    highest: Reading | None
    #: How many rounds have a value that is not finite, and the first that does.
    diverged_rounds: int
    first_diverged: int | None
    #: The leaves that reported such a value, that reported at all, and that did in every round.
    diverged: int
    ever: int
    always: int

    @classmethod
    def of_round(cls, number: int, values: Mapping[int, float]) -> Self:
        """`values` holds what each leaf reported, by its place."""
        finite = [(value, number, leaf) for leaf, value in values.items() if not math.isnan(value)]
        lowest, highest = min(finite, default=None), max(finite, default=None)
        leaves = sum(1 << leaf for leaf in values)
        if diverged := sum(1 << leaf for leaf, value in values.items() if math.isnan(value)):
            extremes = (None, None, lowest, highest)
            return cls(number, number, math.nan, *extremes, 1, number, diverged, leaves, leaves)
        mean = _mean(list(values.values()))
        means = ((mean, number), (mean, number))
        return cls(number, number, mean, *means, lowest, highest, 0, None, 0, leaves, leaves)

    @classmethod
    def of_parts(cls, parts: Sequence[Self]) -> Self:
        """The parts are in the order of their rounds."""
        if len(parts) == 1:
            return parts[0]
        return cls(
            parts[0].first,
            parts[-1].last,
            parts[-1].last_mean,
            min((each.lowest_mean for each in parts if each.lowest_mean), default=None),
            max((each.highest_mean for each in parts if each.highest_mean), default=None),
            min((each.lowest for each in parts if each.lowest), default=None),
            max((each.highest for each in parts if each.highest), default=None),
            sum(each.diverged_rounds for each in parts),
            next((each.first_diverged for each in parts if each.first_diverged), None),
            reduce(operator.or_, (each.diverged for each in parts)),
            reduce(operator.or_, (each.ever for each in parts)),
            reduce(operator.and_, (each.always for each in parts)),
        )

    def encode(self) -> str:
        # Python's JSON keeps NaN, but limits the decimal digits of an integer.
        return json.dumps([*self[:-3], *map(hex, self[-3:])], separators=(",", ":"))

    @classmethod
    def decode(cls, text: str) -> Self:
        *values, diverged, ever, always = json.loads(text)
        points = (tuple(each) if type(each) is list else each for each in values)
        return cls._make([*points, int(diverged, 16), int(ever, 16), int(always, 16)])


class Timing(NamedTuple):
    round: int
    #: The seconds until the first upload, until the round closed, and until its result.
    phases_s: Sequence[float]


class Span(NamedTuple):
    slowest: Timing
    metrics: dict[str, Summary]
    #: It had more than `MOST_METRICS`.
    is_cut: bool

    @classmethod
    def of(cls, slowest: Timing, metrics: dict[str, Summary], is_cut: bool) -> Self:
        if len(metrics) <= MOST_METRICS:
            return cls(slowest, metrics, is_cut)

        def rank(title: str) -> tuple[object, ...]:
            # A long list must not crowd out the loss.
            return title.count("["), not metrics[title].diverged, in_natural_order(title)

        kept = sorted(metrics, key=rank)[:MOST_METRICS]
        return cls(slowest, {title: metrics[title] for title in kept}, True)

    @classmethod
    def of_parts(cls, parts: Sequence[Self]) -> Self:
        """The parts are in the order of their rounds."""
        summaries: dict[str, list[Summary]] = defaultdict(list)
        for part in parts:
            for title, summary in part.metrics.items():
                summaries[title].append(summary)
        return cls.of(
            max((part.slowest for part in parts), key=lambda timing: sum(timing.phases_s)),
            {title: Summary.of_parts(each) for title, each in summaries.items()},
            any(part.is_cut for part in parts),
        )


class Key(NamedTuple):
    """Names the span of a run that has `size` rounds, from round `position * size + 1`."""

    run_number: int
    size: int
    position: int

    def whole(self) -> Key:
        return Key(self.run_number, self.size * PARTS, self.position // PARTS)

    def parts(self) -> list[Key]:
        first = self.position * PARTS
        return [Key(self.run_number, self.size // PARTS, first + each) for each in range(PARTS)]


def enclosing(rounds: Iterable[Key]) -> list[Key]:
    """Return the larger spans that hold these single rounds, smallest first."""
    found: list[Key] = []
    for _ in SIZES[1:]:
        rounds = sorted({key.whole() for key in rounds})
        found += rounds
    return found


def _mean(values: Sequence[float]) -> float:
    # Scaling by a power of two is exact, and keeps a sum of huge values from overflowing.
    scale = 2.0**64 if max(map(abs, values)) > 1e280 else 1.0
    mean = math.fsum(value / scale for value in values) / len(values) * scale
    # The last digits are the noise of rounding, which would make 0.8 read 0.7999999999999999.
    return min(max(float(f"{mean:.15g}"), min(values)), max(values))
