"""Finds the rows whose numbers are statistics of other rows."""

import math
from collections.abc import Collection, Iterator
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from fedgrove.tables.samples import Sample
from fedgrove.tables.summaries import statistics
from fedgrove.tables.summaries.shapes import Shapes
from fedgrove.tables.summaries.statistics import Match
from fedgrove_schema.layout import Array

_MOST_COMPARED, _MOST_RUNNING_TOTALS = 5, 20
#: Each of a row's numbers that is no statistic makes a summary so many times less likely.
_MISMATCH = 30


class _Group(NamedTuple):
    """Rows that a summary could be of."""

    rows: Array
    is_whole_table: bool = False


def running_totals(sample: Sample) -> set[int]:
    """Return the first rows that have the sum of all above them in some column."""
    values = np.where(sample.is_number, sample.numbers, 0)[: sample.first_count]
    is_total = np.isclose(2 * values, values.cumsum(axis=0), 5e-4, 0) & (values != 0)
    return set(np.flatnonzero(is_total.any(axis=1))[:_MOST_RUNNING_TOTALS].tolist())


def explain(row: int, sample: Sample, shapes: Shapes, found: Collection[int]) -> str | None:
    """Return why a row is a summary, if it is one. `found` has those that are known."""
    columns = _compared_columns(row, sample, shapes)
    # A block of statistics may end with some that any record could have, such as the quartiles.
    is_in_block = (
        {row - 2, row - 1} <= set(found) and shapes.is_at_end[row] and not shapes.texts[row]
    )
    is_beside_one = shapes.is_odd[row] and (row - 1 in found or row + 1 in found)
    is_labelled = bool(
        shapes.is_labelled[row] or shapes.has_word[row] or is_beside_one or is_in_block
    )
    for group in _groups(row, sample, shapes, found) if columns else ():
        matches = {c: _matches(row, c, group.rows, sample, shapes, is_labelled) for c in columns}
        best = {c: min(each, key=lambda match: match.chance) for c, each in matches.items() if each}
        # A row with an identifier, or with several texts, is a record even if it has the mean.
        is_like_records = shapes.has_identifier[row] or (shapes.texts[row] > 1 and not is_labelled)
        has_sum = any("sum" in match.statistic for match in best.values())
        if not best or (is_like_records and not (has_sum or shapes.key in best)):
            continue
        chance = math.prod(match.chance for match in best.values())
        chance *= _MISMATCH ** (len(columns) - len(best))
        limit = 0.1 if is_labelled else _limit(row, shapes, group.is_whole_table)
        if chance < limit:
            column = min(best, key=lambda each: best[each].chance)
            return reason(sample.numbers[row, column], best[column].statistic, sample.names[column])
    return None


def reason(value: float, statistic: str, column: str) -> str:
    return f"a summary, as its {value:.12g} is the {statistic} of other rows' {column!r}"


def _limit(row: int, shapes: Shapes, is_whole_table: bool) -> float:
    """Return the greatest chance of an accident at which a row with no label is a summary."""
    if shapes.lacks_identifier[row]:
        return 0.05 if not shapes.texts[row] else 0.002
    if is_whole_table:
        return 0.005 if shapes.is_odd[row] else 2e-4
    return 2e-5 if shapes.texts[row] < 2 else 1e-6


def _matches(
    row: int, column: int, rows: Array, sample: Sample, shapes: Shapes, is_labelled: bool
) -> list[Match]:
    number, places = sample.numbers[row, column], sample.decimal_places(row, column)
    # A value that records have too is no rarer than it is among them.
    records = list(compress(sample.texts[column], (~shapes.is_odd).tolist()))
    twins = records.count(sample.texts[column][row]) - (not shapes.is_odd[row])
    share = twins / max(len(records), 1)
    is_marked = sample.is_marked[rows, column]
    found = []
    # A total may have left out the values that are marked as missing, or not.
    for kept in [rows, rows[~is_marked]] if is_marked.any() and not is_marked.all() else [rows]:
        others = _values(sample, column, kept)
        found += [
            Match(name, max(chance, share))
            for name, chance in statistics.matches(number, places, others)
        ]
        if is_labelled or (shapes.lacks_identifier[row] and not shapes.texts[row]):
            names = statistics.plain_matches(number, places, others)
            chance = share + 0.5 / max(len(records), 20)
            found += [Match(name, chance) for name in names]
    return found


def _compared_columns(row: int, sample: Sample, shapes: Shapes) -> list[int]:
    has_value = sample.is_number[row] & ~sample.is_marked[row]
    columns: list[int] = np.flatnonzero(has_value & shapes.is_numeric).tolist()
    if sample.unseen and (row >= sample.first_count or row == 0):
        # Only whole columns can be compared with it, which is slow enough to need a reason.
        columns = [column for column in columns if column in sample.whole]
        stands_out = shapes.is_apart[row] or shapes.has_word[row] or shapes.is_odd[row:].all()
        if not (stands_out or any(_is_unusual(row, each, sample) for each in columns)):
            return []
    return columns[:_MOST_COMPARED]


def _is_unusual(row: int, column: int, sample: Sample) -> bool:
    value, whole = sample.numbers[row, column], sample.whole[column]
    usual = whole.slice(1, 1000).cast(pl.Float64)
    return is_outsized(value, whole) or statistics.is_finer(value, usual)


def is_outsized(value: Any, whole: pl.Series) -> bool:
    """Return whether a value is large enough to be the sum of hundreds of the column's others."""
    spaced = whole.slice(1).gather_every(len(whole) // 1000 + 1).cast(pl.Float64).abs()
    usual: Any = spaced.filter(spaced > 0).median()
    return usual is not None and bool(abs(value) > 100 * usual)


def _groups(row: int, sample: Sample, shapes: Shapes, found: Collection[int]) -> Iterator[_Group]:
    every = np.arange(len(sample.rows))
    unexplained = ~np.isin(every, [row, *found])
    # Rows of this one's shape may be summaries that are yet to be found.
    alike = unexplained & (shapes.is_apart | (shapes.is_bare & shapes.is_bare[row]))
    for records in [unexplained, unexplained & ~alike] if alike.any() else [unexplained]:
        above, below = every[records & (every < row)], every[records & (every > row)]
        if len(above):
            yield _Group(above, sample.has_end and not sample.is_number[below].any())
            if row >= len(every) - 10 and len(above) > 10:  # A count may stand above a mean.
                yield _Group(above[:-1])
            if earlier := [each for each in found if above[0] < each < above[-1]]:
                yield _Group(above[above > max(earlier)])
        if len(below) and (found or not len(above)):
            yield _Group(below, not len(above))
            for end in every[alike & (every > below[0])][:1]:
                yield _Group(below[below < end])


def _values(sample: Sample, column: int, rows: Array) -> pl.Series:
    """Return the numbers of these rows and, if they reach the unseen records, of those too."""
    values, first = pl.Series(sample.numbers[rows, column], nan_to_null=True), sample.first_count
    if sample.unseen and column in sample.whole and rows[0] < first <= rows[-1] + 1:
        return values.append(sample.whole[column].slice(first, sample.unseen).cast(pl.Float64))
    return values
