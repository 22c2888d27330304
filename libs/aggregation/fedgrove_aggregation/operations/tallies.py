"""Adds up the sites' counts for `describe`, and keeps the small totals out of the result.

A tally is a row of int64s: the smallest count that may be shown, and then the count of each bin. It
travels as one byte string, so that the aggregator's windows never cut it in two.
"""

from collections.abc import Iterator

import numpy as np

from fedgrove_aggregation.operations.catalog import Operation
from fedgrove_schema.layout import Array

#: These marks replace a running total that must not be shown. FEW_BEFORE means that too few records
#: lie between this edge and the last one shown, and FEW_AFTER that too few lie beyond this edge.
#: HIDDEN means that too few remain to say which.
FEW_BEFORE, FEW_AFTER, HIDDEN = -1, -2, -3


def as_tallies(counts: Array, fewest: int) -> Array:
    """Return a tally for each row of counts. Empty bins at the end of a row change nothing."""
    return _joined(np.insert(counts, 0, fewest, axis=1))


def running_totals(pooled: Array) -> Array:
    """Return, for each pooled tally, the number of records up to each bin's end, or a mark."""
    return _numbers(pooled)[..., 1:]


def _pool(values: Array, _: Array) -> Array:
    numbers = _numbers(values)
    pooled = numbers.sum(axis=0)
    for row, fewest in zip(pooled, numbers[..., 0].max(axis=0).tolist(), strict=True):
        row[1:] = list(_shown(row[1:], fewest))
    return _joined(pooled)


def _shown(counts: Array, fewest: int) -> Iterator[int]:
    """Yield running totals or marks, so that any two totals differ by 0 or at least `fewest`.

    A run of empty bins is shown only next to a bin with enough records. Otherwise it would reveal
    where a lone record lies.
    """
    pieces, total, last = counts.tolist(), int(counts.sum()), 0
    filled = (count for count in pieces if count)
    upcoming = next(filled, fewest)
    for count, up_to in zip(pieces, counts.cumsum().tolist(), strict=True):
        upcoming = next(filled, fewest) if count else upcoming
        before, after = up_to - last, total - up_to
        if (min(before, after or count) if before else upcoming) >= fewest:
            yield (last := up_to)
        elif before + after < 2 * fewest:  # Saying which side has too few would reveal the count.
            yield HIDDEN
        else:
            yield FEW_BEFORE if before < fewest else FEW_AFTER


def _numbers(tallies: Array) -> Array:
    width = -(-tallies.itemsize // 8)
    return tallies.astype(f"S{8 * width}", order="C").view("<i8").reshape(*tallies.shape, width)


def _joined(numbers: Array) -> Array:
    return np.ascontiguousarray(numbers, "<i8").view(f"S{8 * numbers.shape[1]}").reshape(-1)


TALLY = Operation("tally", "Running totals, without the small ones.", _pool, kinds="S")
