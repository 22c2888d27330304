"""Adds up the sites' counts for `describe`, and keeps the small totals out of the result.

A tally is one range's counts, piece by piece, after the fewest records that may be shown. It
travels as one byte string of int64s, so that a window of the aggregator never cuts it in two.
"""

from collections.abc import Iterator

import numpy as np

from fedgrove_aggregation.operations.catalog import Operation
from fedgrove_schema.layout import Array

#: In place of a running total: too few records lie between this cut and the last one shown; too
#: few lie beyond it; or those beyond the last one shown are too few to part at all.
FEW_BEFORE, FEW_AFTER, HIDDEN = -1, -2, -3


def as_tallies(counts: Array, fewest: int) -> Array:
    """Return a tally for each row. Empty pieces at the end of a row change nothing."""
    return _joined(np.insert(counts, 0, fewest, axis=1))


def running_totals(pooled: Array) -> Array:
    """Return a row for each pooled tally: the records up to each piece's end, or a mark."""
    return _numbers(pooled)[..., 1:]


def _pool(values: Array, _: Array) -> Array:
    numbers = _numbers(values)
    pooled = numbers.sum(axis=0)
    for row, fewest in zip(pooled, numbers[..., 0].max(axis=0).tolist(), strict=True):
        row[1:] = list(_shown(row[1:], fewest))
    return _joined(pooled)


def _shown(counts: Array, fewest: int) -> Iterator[int]:
    """Any two totals that are shown differ by 0, or by `fewest` or more.

    An empty stretch is shown only beside a full piece, so that it cannot point to a lone record.
    """
    pieces, total, last = counts.tolist(), int(counts.sum()), 0
    filled = (count for count in pieces if count)
    upcoming = next(filled, fewest)
    for count, up_to in zip(pieces, counts.cumsum().tolist(), strict=True):
        upcoming = next(filled, fewest) if count else upcoming
        before, after = up_to - last, total - up_to
        if (min(before, after or count) if before else upcoming) >= fewest:
            yield (last := up_to)
        elif before + after < 2 * fewest:  # A mark's side would give the small count away.
            yield HIDDEN
        else:
            yield FEW_BEFORE if before < fewest else FEW_AFTER


def _numbers(tallies: Array) -> Array:
    width = -(-tallies.itemsize // 8)
    return tallies.astype(f"S{8 * width}", order="C").view("<i8").reshape(*tallies.shape, width)


def _joined(numbers: Array) -> Array:
    return np.ascontiguousarray(numbers, "<i8").view(f"S{8 * numbers.shape[1]}").reshape(-1)


TALLY = Operation("tally", "Running totals, without the small ones.", _pool, kinds="S")
