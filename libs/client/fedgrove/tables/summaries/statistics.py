"""Tells whether a row's number is a statistic of other rows, and how likely that is by chance."""

import math
from collections.abc import Callable
from decimal import Decimal
from enum import IntEnum
from typing import Any, NamedTuple

import polars as pl


class Kind(IntEnum):
    NONE = 0
    #: A record often equals these by chance: the median, the extremes or the count.
    PLAIN = 1
    AVERAGE = 2
    SUM = 3


class Match(NamedTuple):
    kind: Kind
    name: str = ""
    #: Roughly, the chance that a record's value matches so closely.
    chance: float = 1.0
    #: For a sum, the number of its terms other than 0.
    terms: int = 0


_PLAIN: dict[str, Callable[[pl.Series], Any]] = {
    "count": pl.Series.count,
    "minimum": pl.Series.min,
    "maximum": pl.Series.max,
    "median": pl.Series.median,
}


def decimal_places(number: float) -> int:
    return max(-int(Decimal(f"{number:.12g}").as_tuple().exponent), 0)


def is_finer(number: float, others: pl.Series) -> bool:
    """Return whether a number has more decimal places than any of the others."""
    scaled = others.head(1000) * 10.0 ** (decimal_places(number) - 1)
    return number % 1 != 0 and bool(((scaled - scaled.round()).abs() < 1e-6).all())


def match(number: float, others: pl.Series, with_plain: bool) -> Match:
    """Compare a number with the statistics of the others, as far as its digits go."""
    if (count := others.count()) < 2:
        return Match(Kind.NONE)
    tolerance = max(0.5001 * 10.0 ** -decimal_places(number), 1e-11 * abs(number))
    total = float(others.sum())
    slack = 1e-12 * abs(number)
    if total % 1 or number % 1:  # The sum may be rounded, or be of values that are shown rounded.
        rounding = tolerance * (math.sqrt(count) if number % 1 else 1)
        slack = min(max(rounding, 1e-6 * abs(number)), 1e-3 * abs(number))
    # With values of both signs, a sum may be as small as a record, and then counts as a mean does.
    if abs(number - total) <= slack and (others.abs() < abs(number)).all():
        return Match(Kind.SUM, "sum", terms=int((others != 0).sum()))
    spread = float(others.std() or 0)  # type: ignore[arg-type]
    averages = {
        "mean": total / count,
        "sum": total,
        "standard deviation": spread,
        "population's standard deviation": spread * math.sqrt(1 - 1 / count),
        "standard error": spread / math.sqrt(count),
        "variance": spread**2,
    }
    for name, value in averages.items() if 0 < spread < math.inf else ():
        if abs(number - value) <= tolerance:
            chance = min(tolerance / spread, 1.0)
            if is_finer(number, others):
                chance = min(chance / count, 1e-6 if count >= 5 else 1e-3)
            elif abs(number - value) <= 1e-11 * abs(number):
                chance /= count
            return Match(Kind.AVERAGE, name, max(chance, int((others == number).sum()) / count))
    for name, statistic in _PLAIN.items() if with_plain else ():
        if abs(number - statistic(others)) <= tolerance:
            return Match(Kind.PLAIN, name)
    return Match(Kind.NONE)
