"""Finds the rows whose numbers are statistics of other rows."""

import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from fedgrove.tables.samples import Sample
from fedgrove.tables.summaries import statistics
from fedgrove.tables.summaries.shapes import MOST_SUSPECTS, Shapes
from fedgrove.tables.summaries.statistics import Match
from fedgrove_schema.layout import Array

_MOST_COMPARED = 5
#: The fewest terms of a sum that is no accident: in a labelled row, in a row that stands out
#: otherwise, and in any other.
_TERMS_IF_LABELLED, _TERMS_IF_LIKELY, _TERMS_OTHERWISE = 2, 4, 10
#: A mean counts if a record would match it by chance less often than this.
_CHANCE_IF_LIKELY, _CHANCE_OTHERWISE = 0.005, 1e-5


class _Group(NamedTuple):
    """Rows that a summary could be of."""

    rows: Array
    is_whole_table: bool = False


def running_totals(sample: Sample) -> set[int]:
    """Return the first rows that have the sum of all above them in some column."""
    values = np.where(sample.is_number, sample.numbers, 0)[: sample.first_count]
    with np.errstate(all="ignore"):
        is_total = np.isclose(2 * values, values.cumsum(axis=0), 5e-4, 0) & (values != 0)
    return set(np.flatnonzero(is_total.any(axis=1))[:MOST_SUSPECTS].tolist())


def distant_totals(sample: Sample) -> Iterator[tuple[int, str]]:
    """Yield the index of each later record that has the sum of all above it."""
    for column, whole in sample.whole.items() if sample.unseen else ():
        top = whole.head(sample.first_count).cast(pl.Float64)
        # Values of both signs can add up to anything, and most columns have no value large enough.
        if (top < 0).any() or (top > 0).sum() < 100 or not _is_outsized(whole.max(), whole):
            continue
        values = whole.cast(pl.Float64).fill_null(0)
        for index in ((2 * values - values.cum_sum()).abs() < 1e-9 * values).arg_true():
            if index >= sample.first_count:
                yield index, _reason(whole[index], "sum", sample.names[column])


def explain(row: int, sample: Sample, shapes: Shapes, found: Collection[int]) -> str | None:
    """Return why a row is a summary, if it is one. `found` has those that are known."""
    columns = _compared_columns(row, sample, shapes)
    is_beside_one = shapes.is_odd[row] and (row - 1 in found or row + 1 in found)
    is_labelled = bool(shapes.is_labelled[row] or is_beside_one)
    for group in _groups(row, sample, shapes, found) if columns else ():
        matches = [
            statistics.match(
                sample.numbers[row, column],
                _values(sample, column, group.rows),
                with_plain=is_labelled,
            )
            for column in columns
        ]
        if _is_sure(row, shapes, matches, is_labelled, group.is_whole_table):
            best = max(matches, key=lambda match: match.kind)
            column = columns[matches.index(best)]
            return _reason(sample.numbers[row, column], best.name, sample.names[column])
    return None


def _reason(value: float, statistic: str, column: str) -> str:
    return f"a summary, as its {value:.12g} is the {statistic} of other rows' {column!r}"


def _compared_columns(row: int, sample: Sample, shapes: Shapes) -> list[int]:
    columns: list[int] = np.flatnonzero(sample.is_number[row] & shapes.is_numeric).tolist()
    if sample.unseen and (row >= sample.first_count or row == 0):
        # Only whole columns can be compared with it, which is slow enough to need a reason.
        columns = [column for column in columns if column in sample.whole]
        is_outermost = shapes.is_odd[row:].all() or (row == 0 and shapes.is_odd[0])
        if not (
            shapes.is_apart[row]
            or is_outermost
            or any(_is_unusual(row, each, sample) for each in columns)
        ):
            return []
    return columns[:_MOST_COMPARED]


def _is_unusual(row: int, column: int, sample: Sample) -> bool:
    value, whole = sample.numbers[row, column], sample.whole[column]
    usual = whole.slice(1, 1000).cast(pl.Float64)
    return _is_outsized(value, whole) or statistics.is_finer(value, usual)


def _is_outsized(value: Any, whole: pl.Series) -> bool:
    """Return whether a value is large enough to be the sum of hundreds of the column's others."""
    spaced = whole.slice(1).gather_every(len(whole) // 1000 + 1).cast(pl.Float64).abs()
    usual: Any = spaced.filter(spaced > 0).median()
    return usual is not None and bool(abs(value) > 100 * usual)


def _is_sure(
    row: int, shapes: Shapes, matches: Sequence[Match], is_labelled: bool, is_whole_table: bool
) -> bool:
    hits = [match for match in matches if match.kind]
    is_odd, has_few_texts = shapes.is_odd[row], shapes.texts[row] < 2
    if 2 * len(hits) < len(matches) + (not is_odd):
        return False
    if is_labelled and is_odd:
        return True
    if terms := max(match.terms for match in hits):
        if is_labelled or (is_odd and is_whole_table and not shapes.texts[row]):
            return terms >= _TERMS_IF_LABELLED
        is_likely = is_odd or (is_whole_table and has_few_texts)
        return terms >= (_TERMS_IF_LIKELY if is_likely else _TERMS_OTHERWISE)
    chance = math.prod(match.chance for match in hits)
    limit = _CHANCE_IF_LIKELY if is_odd and is_whole_table else _CHANCE_OTHERWISE
    return 2 * len(hits) > len(matches) and bool(is_odd or has_few_texts) and chance < limit


def _groups(row: int, sample: Sample, shapes: Shapes, found: Collection[int]) -> Iterator[_Group]:
    every = np.arange(len(sample.rows))
    unexplained = ~np.isin(every, [row, *found])
    # Rows of this one's shape may be summaries that are yet to be found.
    alike = unexplained & (shapes.is_apart | (shapes.is_bare & shapes.is_bare[row]))
    for records in [unexplained, unexplained & ~alike] if alike.any() else [unexplained]:
        above, below = every[records & (every < row)], every[records & (every > row)]
        if len(above):
            yield _Group(above, sample.has_end and not sample.is_number[below].any())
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
