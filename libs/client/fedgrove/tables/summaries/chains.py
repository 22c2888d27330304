"""Finds subtotals by their sums alone, which tile a column from one end to the other."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import polars as pl

from fedgrove.tables.samples import Sample
from fedgrove.tables.summaries.arithmetic import is_outsized, reason
from fedgrove_schema.layout import Array

#: So many rows may be left over at the far end, such as a grand total.
_LEFT_OVER = 3
#: A sum of so many terms is no accident, even if it is the only one.
_CERTAIN_TERMS = 100


def subtotals(sample: Sample, found: Collection[int]) -> Iterator[tuple[int, str]]:
    """Yield records' indexes, with a reason. `found` has those of the known summaries."""
    for column, name in enumerate(sample.names):
        if not sample.unseen:
            values = np.where(sample.is_number[:, column], sample.numbers[:, column], 0)
        elif (whole := sample.whole.get(column)) is not None and _may_have_any(sample, column):
            values = whole.cast(pl.Float64).fill_null(0).to_numpy()
        else:
            continue
        if (values < 0).any():  # Values of both signs can add up to anything.
            continue
        every = np.flatnonzero(values)
        unexplained = every[~np.isin(every, list(found))]
        for indexes in (every, every[::-1], unexplained, unexplained[::-1]):
            for index in indexes[_links(values[indexes])].tolist():
                yield index, reason(values[index], "sum", name)


def _may_have_any(sample: Sample, column: int) -> bool:
    first = np.nan_to_num(sample.numbers[: sample.first_count, column])
    whole = sample.whole[column]
    largest: Any = whole.max()
    is_large = is_outsized(largest, whole) and largest >= first[1:1000].sum()
    return bool(is_large or _links(first[first > 0]))


def _links(values: Array) -> list[int]:
    """Return the places of the values that each sum up the run before, if that is no accident."""
    links, start, total, terms = [], 0, 0.0, []
    largest = values.max(initial=0)
    for place, value in enumerate(map(float, values)):
        if place - start > 1 and abs(value - total) <= 1e-12 * value:
            links.append(place)
            terms.append(place - start)
            start, total = place + 1, 0.0
        elif (total := total + value) > largest * (1 + 1e-9):
            break
    is_tiled = len(links) > 1 and len(values) - start <= _LEFT_OVER and values[links].max() > 20
    return links if is_tiled or len(links) >= 10 or max(terms, default=0) >= _CERTAIN_TERMS else []
