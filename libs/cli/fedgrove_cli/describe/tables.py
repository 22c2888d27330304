"""Reads the named columns of a CSV, Excel or Parquet file."""

import csv
import math
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import filterfalse, islice
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

from fedgrove.errors import InvalidInput
from fedgrove_cli.describe import headers
from fedgrove_cli.describe.cells import CategoryCells, Marks, Notation, NumberCells
from fedgrove_cli.describe.headers import Header, Row

_SEPARATORS = ",;\t|"
#: What spreadsheets save, the least easily mistaken first. Among more, a short file is misread.
_ENCODINGS = ["utf_16", "utf_8", "cp1252"]
_SUMMARY = re.compile(r"((grand|sub) ?)?totals?:?|(sum|mean|average):?")

Gatherers = dict[str, NumberCells | CategoryCells]


class Form(NamedTuple):
    """What the user has said about how the file is written."""

    names: Sequence[str] = ()
    sheet: str | None = None
    encoding: str | None = None
    decimal: str | None = None


def read(
    path: Path,
    numbers: Sequence[str],
    categories: Sequence[str] = (),
    missing: Sequence[str] = (),
    form: Form = Form(),  # noqa: B008
) -> dict[str, Any]:
    marks, notation = _marks(missing, [*numbers, *categories], form.names), Notation(form.decimal)
    columns: Gatherers = {name: NumberCells(name, marks[name], notation) for name in numbers}
    columns |= {name: CategoryCells(marks[name]) for name in categories}
    with path.open("rb") as file:
        magic = file.read(4)
    if magic == b"\xd0\xcf\x11\xe0":
        raise InvalidInput(f"{path} is an .xls or a locked workbook; save it as .xlsx or CSV.")
    reader = {b"PAR1": _parquet, b"PK\x03\x04": _workbook}.get(magic, _text)
    usual_mark = reader(path, columns, form)
    return {name: column.finish(usual_mark) for name, column in columns.items()}


def _marks(missing: Sequence[str], wanted: list[str], others: Sequence[str]) -> dict[str, Marks]:
    pairs = [each.rpartition("=") for each in missing]
    known = {"", *map(headers.plain, (*wanted, *others))}
    for column, _, _ in pairs:
        if headers.plain(column) not in known:
            raise InvalidInput(f"--missing names {column!r}, which is not one of the columns.")
    return {
        name: Marks([mark for c, _, mark in pairs if headers.plain(c) in ("", headers.plain(name))])
        for name in wanted
    }


def _text(path: Path, columns: Gatherers, form: Form) -> str | None:
    import charset_normalizer

    if not (encoding := form.encoding):
        guesses = charset_normalizer.from_path(path, cp_isolation=_ENCODINGS, threshold=math.inf)
        if not (guess := min(guesses, key=lambda g: _ENCODINGS.index(g.encoding), default=None)):
            raise InvalidInput(f"{path} is not Excel, Parquet or CSV, unless --encoding is needed.")
        encoding = "utf-8-sig" if guess.encoding == "utf_8" else guess.encoding
    csv.field_size_limit(2**24)
    try:
        with path.open(encoding=encoding, newline="") as file:
            top = list(islice(file, headers.SEARCHED_ROWS))
            found = {each: _header(_split(top, each), columns, form) for each in _SEPARATORS}
            separator = max(found, key=lambda each: found[each][:2])
            file.seek(0)
            _gather(_split(file, separator), found[separator], columns, ragged=False)
    except (UnicodeError, LookupError) as error:
        raise InvalidInput(f"{path} cannot be read as {encoding}: {error}.") from None
    # Where semicolons separate, 1.234 is as likely to be over a thousand.
    return None if separator == ";" else "point"


def _split(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    whole_file = not isinstance(lines, list)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=whole_file)
    start = 1
    try:
        for row in reader:
            yield row
            start = reader.line_num + 1
    except csv.Error as error:
        raise InvalidInput(f"The row at line {start} has a stray quote ({error}).") from None


def _workbook(path: Path, columns: Gatherers, form: Form) -> str:
    import openpyxl

    with path.open("rb") as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # They are about styles.
        try:
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            sheet, header = _sheet(book.worksheets, columns, form)
            typed = openpyxl.load_workbook(file, read_only=True)[sheet.title]
            _gather(_sheet_rows(sheet, typed), header, columns, ragged=True)
        except (BadZipFile, KeyError, OSError, SyntaxError) as error:
            raise InvalidInput(f"{path} is not a sound .xlsx workbook ({error}).") from None
    return "point"


def _sheet(sheets: Sequence[Any], columns: Gatherers, form: Form) -> tuple[Any, Header]:
    titles = ", ".join(repr(sheet.title) for sheet in sheets)
    if form.sheet:
        sheets = [s for s in sheets if headers.plain(s.title) == headers.plain(form.sheet)]
    if not sheets:
        raise InvalidInput(f"The workbook has no sheet {form.sheet!r}; it has {titles}.")
    for sheet in sheets:
        sheet.reset_dimensions()  # Some programs record too few rows.
    found = [(sheet, _header(sheet.values, columns, form)) for sheet in sheets]
    if sum(header.found == len(columns) for _, header in found) > 1:
        raise InvalidInput(f"Several sheets have these columns; choose with --sheet from {titles}.")
    return max(found, key=lambda each: each[1][:2])


def _sheet_rows(calculated: Any, typed: Any) -> Iterator[Row]:
    """A formula that was saved without its result is given as text, lest it pass for a blank."""
    typed.reset_dimensions()
    for cells, entries in zip(calculated.iter_rows(), typed.values, strict=True):
        yield [
            entry if cell.value is None and cell.data_type == "n" else cell.value
            for cell, entry in zip(cells, entries, strict=True)
        ]


def _parquet(path: Path, columns: Gatherers, form: Form) -> str:
    import polars as pl

    try:
        with path.open("rb") as file:
            stored = list(pl.read_parquet_schema(file))
            places = headers.positions(stored, list(columns))
            for place, column in zip(places, columns.values(), strict=True):
                file.seek(0)
                for row, cell in enumerate(pl.read_parquet(file, columns=[place]).to_series(), 1):
                    column.add(row, cell)
    except pl.exceptions.PolarsError as error:
        raise InvalidInput(f"{path} is not sound Parquet ({str(error).splitlines()[0]}).") from None
    return "point"


def _header(rows: Iterable[Row], columns: Gatherers, form: Form) -> Header:
    if not form.names:
        return headers.best_header(rows, list(columns))
    widest = max(map(headers.width, islice(rows, headers.SEARCHED_ROWS)), default=0)
    return Header(len(columns) * bool(widest), widest, 0, form.names)


def _gather(rows: Iterable[Row], header: Header, columns: Gatherers, ragged: bool) -> None:
    """A `ragged` row leaves out its last cells if they are empty, and may have notes beside it."""
    places = list(
        zip(headers.positions(header.cells, list(columns)), columns.values(), strict=True)
    )
    named = max(i for i, cell in enumerate(header.cells, 1) if not headers.is_blank(cell))
    summaries: Counter[str] = Counter()
    last = 0, ""
    for number, row in islice(enumerate(rows, 1), header.row, None):
        if (first := next(filterfalse(headers.is_blank, row), None)) is None:
            continue
        short, long = len(row) < named, headers.width(row[len(header.cells) :])
        if (long and not header.row) if ragged else (short or long):
            raise InvalidInput(
                f"Row {number} has {len(row)} cells for {named} columns, so its values may be in "
                "the wrong ones; correct it, or remove it if it is a note."
            )
        for place, column in places:
            column.add(number, row[place] if place < len(row) else None)
        if _SUMMARY.fullmatch(word := str(first).strip().casefold()):
            summaries[word] += 1
        last = number, word
    if summaries[last[1]] == 1:  # More often, and it is a category such as "average".
        raise InvalidInput(f"Row {last[0]} is a summary ({last[1]!r}), not a record; remove it.")
