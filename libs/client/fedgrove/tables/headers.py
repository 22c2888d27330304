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
    for index, each in enumerate(later):
        if _is_title(best.cells, each.cells) and not (
            most and _recurs(each.cells, later[index + 1 :], sought)
        ):
            best = each
    return best


def _is_title(upper: Row, lower: Row) -> bool:
    """Return whether the upper row leaves columns unnamed that the lower one could be naming."""
    filled, below = ([i for i, c in enumerate(row) if not is_blank(c)] for row in (upper, lower))
    # The index that pandas writes has no name, so blanks at the start do not count.
    if len(below) <= len(filled) or all(i < filled[0] or i in filled for i in below):
        return False
    # Records have numbers. So has a header of years, but it begins with a name.
    has_years = len(filled) == 1 and len(below) > 2 and not is_number(lower[below[0]])
    return has_years or not any(map(is_number, lower))


def _recurs(row: Row, later: Iterable[Header], sought: set[str]) -> bool:
    """Return whether other rows hold the same name in the same place, which makes it a value."""
    names = list(map(plain, row))
    place = next(i for i, name in enumerate(names) if name in sought)
    others = (list(map(plain, each.cells)) for each in later)
    return any(other != names and other[place : place + 1] == [names[place]] for other in others)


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
