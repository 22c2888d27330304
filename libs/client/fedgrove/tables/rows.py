"""Passes each record's cells to their columns, and refuses a row that is not a record."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import filterfalse, islice

from fedgrove.errors import InvalidInput
from fedgrove.tables import headers
from fedgrove.tables.cells import CategoryCells, NumberCells
from fedgrove.tables.headers import Header, Row

_SUMMARY = re.compile(r"(((grand|sub) ?)?totals?|sum|mean|average)( ?\(.*\))?:?")

type Gatherers = dict[str, NumberCells | CategoryCells]


def gather(rows: Iterable[Row], header: Header, columns: Gatherers, ragged: bool) -> None:
    """A `ragged` row leaves out its last cells if they are empty, and may have notes beside it."""
    places = list(
        zip(headers.positions(header.cells, list(columns)), columns.values(), strict=True)
    )
    named = max(i for i, cell in enumerate(header.cells, 1) if not headers.is_blank(cell))
    heading = _words(header.cells)[0]
    summaries: Counter[str] = Counter()
    last = 0, ""
    for number, row in islice(enumerate(rows, 1), header.row, None):
        if (first := next(filterfalse(headers.is_blank, row), None)) is None:
            continue
        word = str(first).strip().casefold()
        if named > 1 and word == heading and _words(row) == _words(header.cells):
            continue  # This is a repeated header, as where two exports were joined.
        short, long = len(row) < named, headers.width(row[len(header.cells) :])
        if (long and not header.row) if ragged else (short or long):
            raise InvalidInput(
                f"Row {number} has {len(row)} cells for {named} columns, so its values may be in "
                "the wrong ones; correct it, or remove it if it is a note."
            )
        for place, column in places:
            column.add(number, row[place] if place < len(row) else None)
        if _SUMMARY.fullmatch(word):
            summaries[word] += 1
        # Notes may follow a summary row.
        if summaries[last[1]] != 1 or headers.width(row) >= min(named, 2):
            last = number, word
    # If the word occurs more often, it is a category such as "average".
    if summaries[last[1]] == 1:
        raise InvalidInput(f"Row {last[0]} is a summary ({last[1]!r}), not a record; remove it.")


def _words(row: Row) -> list[str]:
    return [str(cell).strip().casefold() for cell in filterfalse(headers.is_blank, row)]
