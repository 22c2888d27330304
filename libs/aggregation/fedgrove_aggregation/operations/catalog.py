"""The table of operations, each of which combines one field across leaves.

A new one is one entry in `OPERATIONS`, where the API, CLI, dashboard and manual learn of it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fedgrove_aggregation.operations.means import average, equal_weights, weighted_mean
from fedgrove_aggregation.operations.ranks import median_rows, middle
from fedgrove_aggregation.operations.variances import pooled_variance
from fedgrove_schema.layout import Array, DType
from fedgrove_schema.refusals import Reason


class Guard(NamedTuple):
    """A check that marks the columns which an operation cannot combine, and the reason why."""

    reason: Reason
    faults: Callable[[Array], Array]


@dataclass(frozen=True, eq=False)
class Operation:
    name: str
    description: str
    #: Takes a row of values and a weighting per leaf, and returns one row. The caller rounds that
    #: to the result's dtype.
    combine: Callable[[Array, Array], Array]
    result_dtype: Callable[[DType], DType] = lambda dtype: dtype
    #: The `dtype.kind`s that it fits.
    kinds: str = "biufc"
    #: Whether it needs weightings. If so, rows of weighting 0 are removed before it is called.
    weighted: bool = False
    guard: Guard | None = None
    #: For an operation that is not element-wise: the one shape it takes, and the one it gives.
    shapes: tuple[tuple[int, ...], tuple[int, ...]] | None = None
    caveat: str | None = None


def _widest(dtype: DType) -> DType:
    return np.dtype({"b": "i8", "i": "i8", "u": "u8", "f": "f8", "c": "c16"}[dtype.kind])


def _inexact(dtype: DType) -> DType:
    return dtype if dtype.kind in "fc" else np.dtype(np.float64)


def _sum_overflows(values: Array) -> Array:
    if values.dtype.kind in "fc" or values.dtype.itemsize < 8:
        return np.zeros(values.shape[1], bool)
    # The upper and lower 32 bits are summed apart, which cannot overflow. The total fits if the sum
    # of the upper halves and the carry fits in 32 bits.
    upper = (values >> 32).sum(axis=0) + ((values & 0xFFFFFFFF).sum(axis=0) >> 32)
    half = np.iinfo(f"{values.dtype.kind}4")
    return np.asarray((upper < half.min) | (upper > half.max))


def _mean_of(rows: Array) -> Array:
    return weighted_mean(rows, equal_weights(rows))


def _average_of(rows: Array) -> Array:
    return rows[0] if len(rows) == 1 else average(rows, equal_weights(rows))


#: The operations that a field of a per-field branch can be assigned.
OPERATIONS = {
    operation.name: operation
    for operation in (
        Operation(
            "sum",
            "Adds the sites' values. Integers are exact.",
            lambda values, _: values.sum(axis=0, dtype=_widest(values.dtype)),
            _widest,
            guard=Guard("overflow", _sum_overflows),
        ),
        Operation("min", "The smallest value.", lambda values, _: values.min(axis=0), kinds="biuf"),
        Operation("max", "The largest value.", lambda values, _: values.max(axis=0), kinds="biuf"),
        Operation(
            "mean",
            "The mean of the sites' values, each site counting once.",
            lambda values, _: _mean_of(values),
            _inexact,
            caveat="Not the mean of the pooled records: sum a count and a total, and divide.",
        ),
        Operation(
            "weighted_mean",
            "The mean of the sites' values, weighted by their weightings.",
            weighted_mean,
            _inexact,
            weighted=True,
            caveat="Refused unless every site sends a weighting, and save_analytics sends none.",
        ),
        Operation(
            "must_match",
            "Gives the value that every site sent, and refuses the round if they differ.",
            lambda values, _: values[0],
            kinds="biufcSU",
            guard=Guard("must_match", lambda values: (values != values[0]).any(axis=0)),
            caveat="If the sites differ, their values are written to the audit log.",
        ),
        Operation(
            "pooled_variance",
            "The population variance of the pooled records.",
            lambda values, _: np.array([pooled_variance(values)]),
            lambda _: np.dtype(np.float64),
            kinds="iuf",
            shapes=((3,), (1,)),
            caveat=(
                "The one field must hold [count, sum, sum of squares], unlike save_analytics'. "
                "Refused if the sums are too rounded to give it."
            ),
        ),
        Operation(
            "median_of_values",
            "The median of the sites' values.",
            lambda values, _: _mean_of(median_rows(values)),
            _inexact,
            kinds="biuf",
            caveat="Not the median of the pooled records: for that, use describe.",
        ),
    )
}
MUST_MATCH = OPERATIONS["must_match"]

AVERAGE = Operation("average", "FedAvg, in each field's own dtype.", average, weighted=True)
MEDIAN = Operation(
    "median",
    "The median, in each field's own dtype.",
    lambda values, _: _average_of(median_rows(values)),
    kinds="biuf",
    weighted=True,
)


def trimmed_mean(trimmed: Callable[[int], int]) -> Operation:
    """`trimmed` says, for a number of values, how many to cut from each end."""
    return Operation(
        "trimmed-mean",
        "The mean without the extremes, in each field's own dtype.",
        lambda values, _: _average_of(middle(values, trimmed(len(values)))),
        kinds="biuf",
        weighted=True,
    )
