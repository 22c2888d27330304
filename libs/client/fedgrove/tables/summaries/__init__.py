"""Refuses the rows that are not records: totals, means and notes, in any language.

Such a row differs from the records in shape, as it has a label in place of an identifier or lacks
their other cells. Its numbers are statistics of the rows above it or, at the top, below it. The
less its shape stands out, the surer the arithmetic must be.
"""

from collections.abc import Collection, Sequence

import numpy as np

from fedgrove.errors import InvalidInput
from fedgrove.tables.samples import Sample
from fedgrove.tables.summaries import arithmetic, chains, notes
from fedgrove.tables.summaries.shapes import Shapes

#: The search ends when so many rows that stand out have turned out to be records.
_MOST_MISSES = 50


@np.errstate(all="ignore")
def refuse(sample: Sample, rows: Sequence[Sequence[int]], kept: Collection[int]) -> None:
    """`rows` has each block's row numbers, and the user has said that those `kept` are records."""
    if not (sample.rows and sample.names):
        return
    reasons = _explain(sample, kept)
    found = {sample.rows[row]: reason for row, reason in reasons.items()}
    known = [row + sample.unseen * (row >= sample.first_count) for row in reasons]
    for index, reason in chains.subtotals(sample, known):
        if (number := _row_number(rows, index)) not in kept:
            found.setdefault(number, reason)
    if found:
        first, *others = numbers = sorted(found)
        more = f", and {len(others)} more like it" if others else ""
        listed = numbers if others else first
        raise InvalidInput(
            f"Row {first} looks like {found[first]}{more}; leave out what is not a record with "
            f"`skip_rows={listed}`, or give `keep_rows={listed}` if it is one."
        )


def _explain(sample: Sample, kept: Collection[int]) -> dict[int, str]:
    shapes, reasons, misses = Shapes(sample), dict[int, str](), 0
    always = {*np.flatnonzero(shapes.is_at_end).tolist(), *arithmetic.running_totals(sample)}
    odd = np.flatnonzero(shapes.is_odd | shapes.is_labelled | shapes.has_word).tolist()
    suspects = sorted(row for row in {*always, *odd} if sample.rows[row] not in kept)
    for row in suspects:
        if row in always or misses < _MOST_MISSES * (1 + shapes.is_apart[row]):
            reason = arithmetic.explain(row, sample, shapes, reasons)
            if reason := reason or notes.explain(row, sample, shapes):
                reasons[row] = reason
            misses += not reason
    # A count or a minimum shows only by the summary below it.
    for row in reversed(suspects):
        is_above_one = row + 1 in reasons and row not in reasons
        if is_above_one and (reason := arithmetic.explain(row, sample, shapes, reasons)):
            reasons[row] = reason
    return reasons


def _row_number(rows: Sequence[Sequence[int]], index: int) -> int:
    for block in rows:
        if index < len(block):
            break
        index -= len(block)
    return block[index]
