"""Finds the row that names the columns, below any title, whatever its case and spacing."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple, NoReturn

from fedgrove.errors import InvalidInput
from fedgrove.tables.options import Options
from fedgrove.tables.records import Record, Row, is_blank, width

SEARCHED_ROWS = 200

_NUMBER = re.compile(r"\s*[+-]?[.,]?\d[\d.,]*\s*")


class Header(NamedTuple):
    #: How many of the sought columns it names.
    found: int
    #: Rows count from 1. This is 0 if the user gave the names and the file has no header.
    row: int
    cells: Row


def plain(name: object) -> str:
    if isinstance(name, float) and name.is_integer():  # A workbook's heading may be a year.
        name = int(name)
    text = "" if name is None else str(name).replace("\ufeff", "")
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def is_number(cell: object) -> bool:
    return isinstance(cell, int | float) or bool(isinstance(cell, str) and _NUMBER.fullmatch(cell))


def find(rows: Iterable[Record], options: Options) -> Header:
    """Return the first row that names the most sought columns, unless it is only a title."""
    top = [
        (n, r) for n, r in islice(rows, SEARCHED_ROWS) if width(r) and n not in options.skip_rows
    ]
    if options.names:
        return Header(len(options.sought) * bool(top), 0, options.names if top else [])
    sought = set(map(plain, options.sought))
    headers = [Header(len(sought.intersection(map(plain, row))), n, row) for n, row in top]
    most = max((each.found for each in headers), default=0)
    best, *later = [each for each in headers if each.found == most] or [Header(0, 0, [])]
    filled = {number for number, _ in top}
    for each in later:
        is_set_apart = each.row - 1 not in filled and each.row + 1 in filled
        if _is_title(best.cells, each.cells, is_set_apart) and not (
            most and _is_value(each, best, headers, sought)
        ):
            best = each
    return best


def _is_title(upper: Row, lower: Row, is_set_apart: bool) -> bool:
    """Return whether the lower row could be naming columns that the upper one does not."""
    filled, below = ([i for i, c in enumerate(row) if not is_blank(c)] for row in (upper, lower))
    # A header need not name every column, but it reaches as far as its records.
    is_wider = len(below) > len(filled) and below[-1] > filled[-1]
    # Records have numbers. So has a header of years, but it begins with a name.
    has_years = len(filled) == 1 and len(below) > 2 and not is_number(lower[below[0]])
    if is_wider and has_years:
        return True
    is_as_wide = is_set_apart and len(below) >= len(filled) > 1 and list(upper) != list(lower)
    return (is_wider or is_as_wide) and not any(map(is_number, lower))


def _is_value(row: Header, upper: Header, rows: Iterable[Header], sought: set[str]) -> bool:
    """Return whether a row stands among the values of a column, and is not the header of one."""
    names = list(map(plain, row.cells))
    place = next(i for i, name in enumerate(names) if name in sought)
    above, below = {names[place]}, set()
    for other in rows:
        if other.row > upper.row and place < len(other.cells) and not is_blank(other.cells[place]):
            if other.row < row.row:
                above.add(plain(other.cells[place]))
            elif list(map(plain, other.cells)) != names:
                below.add(plain(other.cells[place]))
    return not above.isdisjoint(below)


def positions(header: Row, wanted: Sequence[str]) -> dict[str, int]:
    by_name: dict[str, list[int]] = {}
    for place, cell in enumerate(header):
        by_name.setdefault(plain(cell), []).append(place)
    places: dict[str, int] = {}
    for name in wanted:
        found = by_name.get(plain(name)) or _lacks(header, name)
        found = [place for place in found if str(header[place]).strip() == name] or found
        if len(found) > 1:
            raise _repeated(name)
        places[name] = found[0]
    if len(set(places.values())) < len(places):
        place, _ = Counter(places.values()).most_common(1)[0]
        raise InvalidInput(f"The column {header[place]!r} is asked for twice; name it once.")
    return places


def all_named(header: Row, is_certain: bool) -> dict[str, int]:
    """Return the place of every column that has a name. A header that was sought is not certain."""
    if not is_certain and 2 * sum(map(is_number, header)) >= width(header):
        raise InvalidInput(
            f"The file seems to have no header, as it begins with {_shown(header)}; name all its "
            "columns with `names`, or those that you want with `columns`."
        )
    places: dict[str, int] = {}
    for place, cell in enumerate(header):
        name = cell.replace("\ufeff", "").strip() if isinstance(cell, str) else plain(cell)
        if name and places.setdefault(name, place) != place:
            raise _repeated(name)
    return places


def misread(header: Row, sought: Sequence[str]) -> list[str]:
    """Return the header's names if a sought one could be missing because of the encoding."""
    lacking = set(map(plain, sought)) - set(map(plain, header))
    return [] if all(map(str.isascii, lacking)) else list(map(str, header))


def _repeated(name: str) -> InvalidInput:
    return InvalidInput(f"The file has more than one column {name!r}; rename one of them.")


def _lacks(header: Row, name: str) -> NoReturn:
    raise InvalidInput(
        f"The file has no column {name!r}: its header seems to be {_shown(header)}; if it has no "
        "header, name all its columns with `names`."
    )


def _shown(header: Row) -> str:
    cells = [repr(str(cell).strip()[:40]) for cell in header if not is_blank(cell)]
    return ", ".join(cells[:40]) + ", ..." * (len(cells) > 40)


def require_any(header: Row) -> None:
    if not any(plain(cell).strip(",;| ") for cell in header):
        raise InvalidInput("The file is empty.")
