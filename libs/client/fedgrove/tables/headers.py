"""Finds the row that names the columns, below any title, whatever its case and spacing."""

import unicodedata
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple, NoReturn

from fedgrove.errors import InvalidInput

SEARCHED_ROWS = 200

type Row = Sequence[object]


class Header(NamedTuple):
    #: How many of the wanted columns it names. The best header is the greatest.
    found: int
    width: int
    #: Rows count from 1. This is 0 if the user gave the names and the file has no header.
    row: int
    cells: Row


def plain(name: object) -> str:
    text = "" if name is None else str(name).replace("\ufeff", "")
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def is_blank(cell: object) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def width(row: Row) -> int:
    return sum(not is_blank(cell) for cell in row)


def best_header(rows: Iterable[Row], wanted: Sequence[str]) -> Header:
    keys = set(map(plain, wanted))
    candidates = [
        Header(len(keys & set(map(plain, row))), width(row), number, row)
        for number, row in enumerate(islice(rows, SEARCHED_ROWS), 1)
    ]
    return max(candidates, key=lambda header: header[:2], default=Header(0, 0, 0, []))


def positions(header: Row, wanted: Sequence[str]) -> list[int]:
    places = []
    for name in wanted:
        found = [i for i, cell in enumerate(header) if str(cell).strip() == name]
        found = found or [i for i, cell in enumerate(header) if plain(cell) == plain(name)]
        if not found:
            _lacks(header, name)
        if len(found) > 1:
            raise InvalidInput(f"The file has more than one column {name!r}; rename one of them.")
        places.append(found[0])
    return places


def _lacks(header: Row, name: str) -> NoReturn:
    cells = [repr(str(cell).strip()[:40]) for cell in header if not is_blank(cell)]
    if not cells:
        raise InvalidInput("The file is empty.")
    raise InvalidInput(
        f"The file has no column {name!r}: its header seems to be {', '.join(cells[:40])}; if it "
        "has no header, name all its columns with --names."
    )
