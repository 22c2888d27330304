"""Tells whether a row's number is a statistic of other rows, and how likely that is by chance."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import polars as pl

from fedgrove.tables.columns import numerals


class Match(NamedTuple):
    statistic: str
    #: Roughly, the chance that a record's value would match so closely.
    chance: float


def is_finer(number: float, others: pl.Series) -> bool:
    """Return whether a number has more decimal places than any of the others."""
    scaled = others.head(1000) * 10.0 ** (numerals.decimal_places(number) - 1)
    return number % 1 != 0 and bool(((scaled - scaled.round()).abs() < 1e-6).all())


def matches(number: float, places: int, others: pl.Series) -> Iterator[Match]:
    """Yield the sums, means and spreads of the others that are this number, to so many places."""
    if (count := others.count()) < 2:
        return
    tolerance = max(0.5001 * 10.0**-places, 1e-11 * abs(number))
    total, deviation = float(others.sum()), others.std()
    spread = deviation if isinstance(deviation, float) and math.isfinite(deviation) else 0.0
    yield from _sums(number, tolerance, total, others)
    averages = {
        "mean": total / count,
        "standard deviation": spread,
        "population's standard deviation": spread * math.sqrt(1 - 1 / count),
        "standard error": spread / math.sqrt(count),
        "variance": spread * spread,
    }
    for name, value in averages.items() if spread and number else ():
        if abs(number - value) <= tolerance:
            chance = min(tolerance / spread, 1.0)
            if is_finer(number, others):
                chance = min(chance / count, 1e-6 if count >= 5 else 1e-3)
            elif name != "mean":
                chance = max(chance, 0.06)
            elif abs(number - value) <= 1e-11 * abs(number):
                chance /= count
            yield Match(name, chance)


def _sums(number: float, tolerance: float, total: float, others: pl.Series) -> Iterator[Match]:
    if not number or not 0.5 < total / number < 2 or (others != 0).sum() < 2:
        return
    largest: Any = others.abs().max()
    # A record is seldom much larger than all others.
    share = min(largest / abs(number), 1.0)
    # The sum may be rounded, or be of values that are shown rounded.
    slack = tolerance * math.sqrt(others.count()) if number % 1 else tolerance
    slack = min(max(slack, 1e-6 * abs(number) * bool(total % 1)), 1e-3 * abs(number))
    if abs(number - total) <= slack:
        chance = min(2 * max(slack, tolerance) / max(abs(number), largest), 1) * share**3
        yield Match("sum", chance if others.count() > 3 else max(chance, 0.01))
    elif share < 1 / 8:
        yield Match("approximate sum", share**2 / 2)


def plain_matches(number: float, places: int, others: pl.Series) -> Iterator[str]:
    """Yield the statistics that are this number, of those that a record's value often is too."""
    if others.count() < 2:
        return
    if number in (others.count(), len(others)):
        yield "count"
    ranks = {
        "minimum": 0,
        "lower quartile": 0.25,
        "median": 0.5,
        "upper quartile": 0.75,
        "maximum": 1,
    }
    for name, rank in ranks.items():
        value: Any = others.quantile(rank, "linear")
        if abs(number - value) <= 0.5001 * 10.0**-places:
            yield name
