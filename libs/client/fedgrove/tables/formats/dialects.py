"""Finds how a text file separates its cells, and which row is its header."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from fedgrove.errors import InvalidInput
from fedgrove.tables import headers
from fedgrove.tables.headers import Header
from fedgrove.tables.options import Options
from fedgrove.tables.records import Row, is_blank, width

_QUOTED = re.compile(r'"[^"]*"')


class Dialect(NamedTuple):
    separator: str
    #: Spaces before a cell are padding. With a space as the separator, a run of them is then one.
    is_padded: bool = True

    def split(self, lines: Iterable[str], strict: bool = False) -> Iterator[list[str]]:
        if self == ALIGNED:
            lines = (line.replace("\t", " ").rstrip(" \r\n") + "\n" for line in lines)
        padded = self.is_padded
        return csv.reader(lines, delimiter=self.separator, skipinitialspace=padded, strict=strict)


ALIGNED = Dialect(" ")
#: On a tie the first wins, so a comma in a one-column file stays part of its cell.
_DIALECTS = [*map(Dialect, "\t;|,"), Dialect(" ", is_padded=False), ALIGNED]


class Layout(NamedTuple):
    dialect: Dialect
    header: Header
    #: The first rows below the header that are not blank.
    rows: list[list[str]]


def find(lines: Sequence[str], options: Options) -> Layout:
    """Return the layout of a file that begins with these lines."""
    given = options.separator
    dialects = [each for each in _DIALECTS if given in (None, each.separator)]
    layouts = [_layout(each, lines, options) for each in dialects or [Dialect(given or "")]]
    layout = max(layouts, key=lambda each: _merit(each, lines, bool(given)))
    headers.require_any(layout.header.cells)
    if layout.header.row and _has_row_names(layout, lines, options):
        cells = [None, *layout.header.cells]
        return layout._replace(header=layout.header._replace(cells=cells))
    return layout


def _layout(dialect: Dialect, lines: Sequence[str], options: Options) -> Layout:
    rows = list(enumerate(dialect.split(lines), 1))
    header = headers.find(rows, options)
    below = [row for n, row in rows[header.row :] if width(row) and n not in options.skip_rows]
    return Layout(dialect, header, below)


def _merit(layout: Layout, lines: Sequence[str], is_given: bool) -> tuple[int, bool, int]:
    dialect, header, rows = layout
    size = len(header.cells)
    # R's row names add a cell. After a header of one name, that must not be a decimal comma.
    longer = size > 1 or _begins_quoted(layout, lines)
    sizes = (size, size + 1) if longer and header.row else (size,)
    share = sum(len(row) in sizes for row in rows) / max(len(rows), 1)
    fits = share > 0.5 and max(map(len, rows)) > 1
    if dialect.separator == " ":
        # A space is also part of names and values, so it must fit the rows to count at all.
        is_single = share == 1 and not any(map(is_blank, header.cells[1:]))
        if not (is_given or fits or not rows) or not (dialect.is_padded or is_single):
            return -1, False, 0
    if not header.row:
        return header.found, share > 0.5, 0 if share > 0.5 else max(map(len, rows), default=0)
    return header.found, fits, 0 if fits else size


def _begins_quoted(layout: Layout, lines: Sequence[str]) -> bool:
    below = [line for line in lines[layout.header.row :] if line.strip()]
    start = re.compile(f'"[^"]*"{re.escape(layout.dialect.separator)}')
    return bool(below) and all(map(start.match, below))


def _has_row_names(layout: Layout, lines: Sequence[str], options: Options) -> bool:
    """Return whether each row begins with a name that has no heading, as R writes it."""
    _, header, rows = layout
    size = len(header.cells)
    if sum(len(row) == size + 1 for row in rows) <= 0.9 * len(rows) or is_blank(header.cells[-1]):
        return False
    rows = [row for row in rows if len(row) == size + 1]
    names = [row[0].strip() for row in rows]
    if len(set(names)) < len(names) or "" in names:
        return False
    is_counted = names == [str(number) for number in range(1, len(names) + 1)]
    text = "".join(lines[header.row :])
    is_quoted = _begins_quoted(layout, lines) and bool(re.search(r"\d", _QUOTED.sub("", text)))
    if is_quoted and (is_counted or all(map(str.isdigit, names))):
        return True
    named = list(map(headers.plain, header.cells))
    measured = [named.index(n) for n in map(headers.plain, options.measured) if n in named]
    if any(not is_blank(row[-1]) for row in rows):
        # The other cause of one more cell in every row is a decimal comma outside quotes.
        is_split = layout.dialect.separator == "," and not (is_quoted or is_counted)
        return not (is_split and all(map(headers.is_number, names)))
    # Either the last column is empty, or every row ends with a separator.
    plain, shifted = (all(_has_values(rows, at + shift) for at in measured) for shift in (0, 1))
    if plain != shifted or (is_counted and 0 in measured):
        return shifted
    listed = list(map(str, header.cells))
    raise InvalidInput(
        "Every row has one cell more than the header: either a row name at its start, as R writes, "
        "or nothing at its end. Name all columns in place of the header, with "
        f"`skip_rows={header.row}` and either `names={['row', *listed]!r}` or `names={listed!r}`."
    )


def _has_values(rows: Iterable[Row], place: int) -> bool:
    """Return whether most of a column's filled cells begin as a number or a date does."""
    cells = [str(row[place]) for row in rows if headers.plain(row[place]) not in ("", "na", "?")]
    return 2 * sum(bool(re.match(r"\W*\d", cell)) for cell in cells) > len(cells)
