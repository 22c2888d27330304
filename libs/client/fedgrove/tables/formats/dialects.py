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
_IDENTIFIER = re.compile(
    r"id$|#|(\b|_)(id|no|nr|num(ber)?|key|code|index|row|name|mrn|patient|subject|record|case)(\b|_)"
)


class Dialect(NamedTuple):
    separator: str
    #: Spaces before a cell are padding. With a space as the separator, a run of them is then one.
    is_padded: bool = True
    #: A quote within quotes has a backslash before it, as R's `write.table` writes it.
    is_escaped: bool = False

    def split(self, lines: Iterable[str], strict: bool = False) -> Iterator[list[str]]:
        if self.is_escaped:
            lines = (line.replace('\\"', '""') for line in lines)
        if self.separator == " " and self.is_padded:
            lines = (line.replace("\t", " ").rstrip(" \r\n") + "\n" for line in lines)
        padded = self.is_padded
        return csv.reader(lines, delimiter=self.separator, skipinitialspace=padded, strict=strict)


#: On a tie the first wins, so a comma in a one-column file stays part of its cell.
_DIALECTS = [*map(Dialect, "\t;|,"), Dialect(" ", is_padded=False), Dialect(" ")]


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
    if any('\\"' in line for line in lines) and not _is_sound(dialect, lines):
        dialect = dialect._replace(is_escaped=True)
    rows = list(enumerate(dialect.split(lines), 1))
    header = headers.find(rows, options)
    below = [row for n, row in rows[header.row :] if width(row) and n not in options.skip_rows]
    return Layout(dialect, header, below)


def _is_sound(dialect: Dialect, lines: Sequence[str]) -> bool:
    try:
        list(dialect.split(lines, strict=True))
    except csv.Error:
        return False
    return True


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
    # R quotes a row's name and no number. Other programs quote all cells, or only their text.
    is_quoted = _begins_quoted(layout, lines) and bool(re.search(r"\d", _QUOTED.sub("", text)))
    ends_blank = 2 * sum(is_blank(row[-1]) for row in rows) > len(rows)
    if is_quoted and (all(map(str.isdigit, names)) or not ends_blank):
        return True
    named = list(map(headers.plain, header.cells))
    measured = [named.index(n) for n in map(headers.plain, options.measured) if n in named]
    seconds = [row[1].strip() for row in rows]
    if ends_blank:  # Either the last column is empty, or every row ends with a separator.
        plain, shifted = (all(_has_values(rows, at + shift) for at in measured) for shift in (0, 1))
        if plain != shifted:
            return shifted
    if _IDENTIFIER.search(named[0]):
        # The heading is that of the first cells, unless the second ones are identifiers too.
        are_distinct = len(set(seconds)) == len(seconds)
        # A decimal comma, or the space before a time of day, adds a cell to each row too.
        may_be_split = layout.dialect.separator == "," or bool(re.search(r" \d\d?:\d\d", text))
        are_identifiers = (is_counted and not may_be_split) or not _has_values(rows, 1)
        if seconds == names or (are_distinct and are_identifiers and not ends_blank):
            return True
        if ends_blank and not are_distinct:
            return False
    elif (is_counted and not ends_blank) or (
        0 in measured and (is_counted or not _has_values(rows, 0))
    ):
        return True
    listed = list(map(str, header.cells))
    remedy = f" or, if they end with a separator, `names={listed!r}`" if ends_blank else ""
    raise InvalidInput(
        "Every row has one cell more than the header. If a value holds the separator, quote it. If "
        "the rows begin with their names, as R writes them, name all columns in place of the "
        f"header: give `skip_rows={header.row}` and `names={['row', *listed]!r}`{remedy}."
    )


def _has_values(rows: Iterable[Row], place: int) -> bool:
    """Return whether most of a column's filled cells begin as a number or a date does."""
    cells = [str(row[place]) for row in rows if headers.plain(row[place]) not in ("", "na", "?")]
    return 2 * sum(bool(re.match(r"\W*\d", cell)) for cell in cells) > len(cells)
