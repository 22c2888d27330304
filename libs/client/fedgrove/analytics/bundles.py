"""The six numbers per column of `save_analytics`, and the statistics that their totals give."""

import math
import os
import sys
import warnings
from collections.abc import Mapping
from fractions import Fraction
from typing import Any, Literal, NamedTuple

import numpy as np

from fedgrove.analytics.columns import named_columns, numbers
from fedgrove.archives import read_arrays
from fedgrove.config import StrPath
from fedgrove.errors import AnalyticsWarning, InvalidInput
from fedgrove_schema.layout import Array
from fedgrove_schema.problems import BadArchive

NanPolicy = Literal["omit", "raise"]

_SUFFIXES = ("n", "nan", "sum", "sumsq", "min", "max")
#: What rounding may have done to a sum, relative to the sum of its terms' sizes.
_ROUNDING = Fraction(32 * sys.float_info.epsilon)
#: A variance is given only if it is this many times its possible error.
_MARGIN = 10_000


class ColumnStatistics(NamedTuple):
    n: int
    missing: int
    min: float
    max: float
    mean: float
    #: NaN, with a warning, if rounding has cancelled it out.
    variance: float
    std: float


def bundle(table: Any, nan_policy: NanPolicy = "omit") -> dict[str, Array]:
    """Reduce each column to the fields `_n`, `_nan`, `_sum`, `_sumsq`, `_min` and `_max`."""
    if nan_policy not in ("omit", "raise"):
        raise InvalidInput(f"`nan_policy` must be 'omit' or 'raise', not {nan_policy!r}.")
    fields: dict[str, Array] = {}
    for name, column in named_columns(table).items():
        six = zip(_SUFFIXES, _reduce(name, column, nan_policy), strict=True)
        fields |= {f"{name}_{suffix}": np.array([value]) for suffix, value in six}
    return fields


def _reduce(name: str, column: Any, nan_policy: NanPolicy) -> list[np.number[Any]]:
    values, missing = numbers(name, column)
    if not name or np.ndim(column) != 1:
        raise InvalidInput(f"The column {name!r} must have a name and exactly one dimension.")
    if not values.size:
        raise InvalidInput(
            f"The column {name!r} has no values, and so no minimum or maximum; leave it out at "
            "every site, or use describe, which allows for this."
        )
    if missing:
        found = f"The column {name!r} has {missing:,} missing values of {missing + values.size:,}"
        if nan_policy == "raise":
            raise InvalidInput(f"{found}; fill them, or pass nan_policy='omit'.")
        warnings.warn(f"{found}; they are counted and left out.", AnalyticsWarning, stacklevel=4)
    values = values.astype(np.float64, copy=False)
    with np.errstate(over="ignore"):
        squares = np.square(values).sum()
    if np.isinf(squares):
        raise InvalidInput(f"The squares of {name!r} overflow; rescale it, or use describe.")
    counts = np.int64(values.size), np.int64(missing)
    return [*counts, values.sum(), squares, values.min(), values.max()]


def read_analytics(
    result: StrPath | Mapping[str, Any], ddof: int = 0
) -> dict[str, ColumnStatistics]:
    """Return each column's pooled statistics from the result of a `save_analytics` round.

    Args:
        result: The path that `file_download` returned, or the result's fields.
        ddof: The variance's divisor is `n - ddof`, as in NumPy.
    """
    fields = _load(result) if isinstance(result, str | os.PathLike) else result
    statistics = {}
    for name in (name.removesuffix("_sumsq") for name in fields if name.endswith("_sumsq")):
        if all(f"{name}_{suffix}" in fields for suffix in _SUFFIXES):
            six = [np.asarray(fields[f"{name}_{suffix}"]) for suffix in _SUFFIXES]
            statistics[name] = _derive(name, six, ddof)
    if not statistics:
        raise InvalidInput("The result holds no column with all six fields of save_analytics.")
    return statistics


def _load(path: StrPath) -> dict[str, Array]:
    with open(path, "rb") as file:  # noqa: PTH123
        try:
            return read_arrays(iter(lambda: file.read(2**20), b""))
        except BadArchive as fault:
            raise InvalidInput(f"{path} is not a result: {fault}") from None


def _derive(name: str, six: list[Array], ddof: int) -> ColumnStatistics:
    impossible = InvalidInput(
        f"The six fields of {name!r} cannot be the totals of any records; its _min needs the "
        "operation min, its _max needs max, and the other four need sum."
    )
    if not all(v.size == 1 and v.dtype.kind in "iuf" and np.isfinite(v).all() for v in six):
        raise impossible
    n, missing, total, squares, low, high = (Fraction(value.item()) for value in six)
    if six[0].dtype.kind == "f" or six[1].dtype.kind == "f" or n < 1:
        raise impossible
    mean = total / n
    variance = squares / n - mean**2
    error = _ROUNDING * squares / n + Fraction(sys.float_info.min)
    slack, size = 100 * _ROUNDING, max(abs(low), abs(high))
    if not low - slack * size <= mean <= high + slack * size:
        raise impossible
    if not -100 * error <= variance <= (high - low) ** 2 / 4 + 100 * error:
        raise impossible

    if low == high and size < 2**53:  # Larger integers may differ, and still be the same float.
        spread = 0.0
    elif variance >= _MARGIN * error:
        spread = float(variance)
    else:
        spread = math.nan
        warnings.warn(
            f"The variance of {name!r} is lost to rounding, because its values are close together "
            "for their size; use describe, or subtract the same constant at every site.",
            AnalyticsWarning,
            stacklevel=3,
        )
    spread = spread * float(n / (n - ddof)) if n > ddof else math.nan
    ends, mean = (float(low), float(high)), min(max(mean, low), high)
    return ColumnStatistics(int(n), int(missing), *ends, float(mean), spread, math.sqrt(spread))
