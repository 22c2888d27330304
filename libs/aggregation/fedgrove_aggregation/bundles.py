"""Derives a column's statistics from its bundle: the six pooled fields of `save_analytics`."""

import math
import sys
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from fedgrove_schema.layout import Array, fixed_operation

#: Each field's suffix, with the operation that pools it.
_SUFFIXES = {"n": "sum", "nan": "sum", "sum": "sum", "sumsq": "sum", "min": "min", "max": "max"}
#: A bound on a sum's rounding error, relative to the sum of its terms' magnitudes.
_ROUNDING = Fraction(32 * sys.float_info.epsilon)
#: A variance is given only if it is this many times its possible error.
_MARGIN = 10_000


class ColumnStatistics(NamedTuple):
    n: int
    missing: int
    min: float
    max: float
    mean: float
    #: This is NaN if the sums are too rounded to give it.
    variance: float
    std: float


def field_names(column: str) -> list[str]:
    return [f"{column}_{suffix}" for suffix in _SUFFIXES]


def suggested_operation(name: str) -> str | None:
    """Return the operation for a field that `save_analytics` could have made, or None."""
    column, _, suffix = name.rpartition("_")
    return _SUFFIXES.get(suffix) if column and not fixed_operation(name) else None


def columns_in(names: Iterable[str]) -> list[str]:
    """Return the columns that have all their six fields among the names."""
    present = dict.fromkeys(names)
    columns = (name.removesuffix("_sumsq") for name in present if name.endswith("_sumsq"))
    return [column for column in columns if all(name in present for name in field_names(column))]


def derive(six: Sequence[Array], ddof: int = 0) -> ColumnStatistics | None:
    """Return a column's statistics, or None if no set of records could have these totals.

    The six fields are in the order of `field_names`.
    """
    if not all(v.size == 1 and v.dtype.kind in "iuf" and np.isfinite(v).all() for v in six):
        return None
    n, missing, total, squares, low, high = (Fraction(value.item()) for value in six)
    if six[0].dtype.kind == "f" or six[1].dtype.kind == "f" or n < 1:
        return None
    mean = total / n
    variance = squares / n - mean**2
    error = _ROUNDING * squares / n + Fraction(sys.float_info.min)
    slack, size = 100 * _ROUNDING, max(abs(low), abs(high))
    if not low - slack * size <= mean <= high + slack * size:
        return None
    if not -100 * error <= variance <= (high - low) ** 2 / 4 + 100 * error:
        return None

    if low == high and size < 2**53:  # Larger integers may differ, and still be the same float.
        spread = 0.0
    else:
        spread = float(variance) if variance >= _MARGIN * error else math.nan
    spread = spread * float(n / (n - ddof)) if n > ddof else math.nan
    ends, mean = (float(low), float(high)), min(max(mean, low), high)
    return ColumnStatistics(int(n), int(missing), *ends, float(mean), spread, math.sqrt(spread))
