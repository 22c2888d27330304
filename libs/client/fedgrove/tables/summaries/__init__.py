"""Refuses the rows that are not records: totals, means and notes, in any language.

Such a row differs from the records in shape, as it has a label in place of an identifier or lacks
their other cells. Its numbers are statistics of the rows above it or, at the top, below it. The
less its shape stands out, the surer the arithmetic must be.
"""

from collections.abc import Collection, Sequence

from fedgrove.errors import InvalidInput
from fedgrove.tables.samples import Sample
from fedgrove.tables.summaries import arithmetic, notes
from fedgrove.tables.summaries.shapes import Shapes


def refuse(sample: Sample, rows: Sequence[Sequence[int]], kept: Collection[int]) -> None:
    """`rows` has each block's row numbers, and the user has said that those `kept` are records."""
    if not (sample.rows and sample.names):
        return
    shapes, reasons = Shapes(sample), dict[int, str]()
    suspects = shapes.suspects | arithmetic.running_totals(sample)
    suspects = {row for row in suspects if sample.rows[row] not in kept}
    for row in sorted(suspects):
        reason = arithmetic.explain(row, sample, shapes, reasons)
        if reason := reason or notes.explain(row, sample, shapes):
            reasons[row] = reason
    # A count or a minimum shows only by the summary below it.
    for row in sorted(suspects - reasons.keys(), reverse=True):
        if row + 1 in reasons and (reason := arithmetic.explain(row, sample, shapes, reasons)):
            reasons[row] = reason
    found = {sample.rows[row]: reason for row, reason in reasons.items()}
    for index, reason in arithmetic.distant_totals(sample):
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


def _row_number(rows: Sequence[Sequence[int]], index: int) -> int:
    for block in rows:
        if index < len(block):
            break
        index -= len(block)
    return block[index]
