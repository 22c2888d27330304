"""The six numbers per column of `save_analytics`, and the statistics that their totals give."""

import math
import os
import warnings
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from fedgrove.analytics.columns import named_columns, numbers
from fedgrove.archives import read_arrays
from fedgrove.config import StrPath
from fedgrove.errors import AnalyticsWarning, InvalidInput
from fedgrove_aggregation.bundles import ColumnStatistics as ColumnStatistics
from fedgrove_aggregation.bundles import columns_in, derive, field_names
from fedgrove_schema.layout import Array
from fedgrove_schema.problems import BadArchive

type NanPolicy = Literal["omit", "raise"]


def bundle(table: Any, nan_policy: NanPolicy = "omit", min_count: int = 5) -> dict[str, Array]:
    """Reduce each column to the fields `_n`, `_nan`, `_sum`, `_sumsq`, `_min` and `_max`."""
    if nan_policy not in ("omit", "raise"):
        raise InvalidInput(f"`nan_policy` must be 'omit' or 'raise', not {nan_policy!r}.")
    fields: dict[str, Array] = {}
    for name, column in named_columns(table).items():
        six = zip(field_names(name), _reduce(name, column, nan_policy, min_count), strict=True)
        fields |= {field: np.array([value]) for field, value in six}
    return fields


def _reduce(name: str, column: Any, nan_policy: NanPolicy, min_count: int) -> list[np.number[Any]]:
    values, missing = numbers(name, column)
    if not name or np.ndim(column) != 1:
        raise InvalidInput(f"The column {name!r} must have a name and exactly one dimension.")
    if not values.size:
        raise InvalidInput(
            f"The column {name!r} has no values, and so no minimum or maximum; leave it out at "
            "every site, or use describe, which allows for this."
        )
    if values.size < min_count:
        raise InvalidInput(
            f"The column {name!r} has {values.size} of the {min_count} values that min_count asks "
            "for, and its six numbers would give so few records away; leave it out at every site, "
            "use describe, or lower min_count."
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
    for name in columns_in(fields):
        statistics[name] = _derive(name, fields, ddof)
    if not statistics:
        raise InvalidInput("The result holds no column with all six fields of save_analytics.")
    return statistics


def _load(path: StrPath) -> dict[str, Array]:
    with open(path, "rb") as file:  # noqa: PTH123
        try:
            return read_arrays(iter(lambda: file.read(2**20), b""))
        except BadArchive as fault:
            raise InvalidInput(f"{path} is not a result: {fault}") from None


def _derive(name: str, fields: Mapping[str, Any], ddof: int) -> ColumnStatistics:
    statistics = derive([np.asarray(fields[each]) for each in field_names(name)], ddof)
    if statistics is None:
        raise InvalidInput(
            f"The six fields of {name!r} cannot be the totals of any records; its _min needs the "
            "operation min, its _max needs max, and the other four need sum."
        )
    if math.isnan(statistics.variance) and statistics.n > ddof:
        warnings.warn(
            f"The variance of {name!r} is lost to rounding, because its values are close together "
            "for their size; use describe, or subtract the same constant at every site.",
            AnalyticsWarning,
            stacklevel=3,
        )
    return statistics
