"""Reads the named columns of a CSV, Excel or Parquet file."""

import csv
import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

lazy import charset_normalizer
lazy import openpyxl
lazy import polars as pl

from fedgrove.errors import InvalidInput
from fedgrove.tables import headers
from fedgrove.tables.cells import CategoryCells, Marks, Notation, NumberCells
from fedgrove.tables.headers import Header, Row
from fedgrove.tables.rows import Gatherers, gather

#: On a tie the first separator wins, so a comma in a one-column file stays part of its cell.
_SEPARATORS = "\t,;|"
#: The encodings that spreadsheets save, the most distinctive first. With more candidates, the
#: detector misreads short files.
_ENCODINGS = ["utf_16", "utf_8", "cp1252"]


class ReadOptions(NamedTuple):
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
    options: ReadOptions = ReadOptions(),  # noqa: B008
) -> dict[str, Any]:
    marks, notation = (
        _marks(missing, [*numbers, *categories], options.names),
        Notation(options.decimal),
    )
    columns: Gatherers = {name: NumberCells(name, marks[name], notation) for name in numbers}
    columns |= {name: CategoryCells(marks[name]) for name in categories}
    with path.open("rb") as file:
        magic = file.read(4)
    if magic == b"\xd0\xcf\x11\xe0":
        raise InvalidInput(f"{path} is an .xls or a locked workbook; save it as .xlsx or CSV.")
    if reader := {b"PAR1": _parquet, b"PK\x03\x04": _workbook}.get(magic):
        reader(path, columns, options)
    else:
        notation.commas_separate = _text(path, columns, options) == ","
    return {name: column.finish() for name, column in columns.items()}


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


def _text(path: Path, columns: Gatherers, options: ReadOptions) -> str:
    """Gather a CSV file's cells, and return its separator."""

    if not (encoding := options.encoding):
        guesses = charset_normalizer.from_path(path, cp_isolation=_ENCODINGS, threshold=math.inf)
        if not (guess := min(guesses, key=lambda g: _ENCODINGS.index(g.encoding), default=None)):
            raise InvalidInput(f"{path} is not Excel, Parquet or CSV, unless --encoding is needed.")
        encoding = "utf-8-sig" if guess.encoding == "utf_8" else guess.encoding
    csv.field_size_limit(2**24)
    try:
        with path.open(encoding=encoding, newline="") as file:
            top = list(islice(file, headers.SEARCHED_ROWS))
            found = {each: _header(_split(top, each), columns, options) for each in _SEPARATORS}
            separator = max(found, key=lambda each: found[each][:2])
            file.seek(0)
            gather(_split(file, separator), found[separator], columns, ragged=False)
    except (UnicodeError, LookupError) as error:
        raise InvalidInput(f"{path} cannot be read as {encoding}: {error}.") from None
    return separator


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


def _workbook(path: Path, columns: Gatherers, options: ReadOptions) -> None:

    with path.open("rb") as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # Its warnings are about styles.
        try:
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            sheet, header = _sheet(book.worksheets, columns, options)
            typed = openpyxl.load_workbook(file, read_only=True)[sheet.title]
            gather(_sheet_rows(sheet, typed), header, columns, ragged=True)
        except (BadZipFile, KeyError, OSError, SyntaxError) as error:
            raise InvalidInput(f"{path} is not a sound .xlsx workbook ({error}).") from None


def _sheet(sheets: Sequence[Any], columns: Gatherers, options: ReadOptions) -> tuple[Any, Header]:
    titles = ", ".join(repr(sheet.title) for sheet in sheets)
    if options.sheet:
        sheets = [s for s in sheets if headers.plain(s.title) == headers.plain(options.sheet)]
    if not sheets:
        raise InvalidInput(f"The workbook has no sheet {options.sheet!r}; it has {titles}.")
    for sheet in sheets:
        sheet.reset_dimensions()  # Some programs record too few rows.
    found = [(sheet, _header(sheet.values, columns, options)) for sheet in sheets]
    if sum(header.found == len(columns) for _, header in found) > 1:
        raise InvalidInput(f"Several sheets have these columns; choose with --sheet from {titles}.")
    return max(found, key=lambda each: each[1][:2])


def _sheet_rows(calculated: Any, typed: Any) -> Iterator[Row]:
    """Yield rows. A formula saved without its result is given as text, and not as a blank."""
    typed.reset_dimensions()
    for cells, entries in zip(calculated.iter_rows(), typed.values, strict=True):
        yield [
            entry if cell.value is None and cell.data_type == "n" else cell.value
            for cell, entry in zip(cells, entries, strict=True)
        ]


def _parquet(path: Path, columns: Gatherers, options: ReadOptions) -> None:

    try:
        with path.open("rb") as file:
            stored = list(pl.read_parquet_schema(file))
            places = headers.positions(stored, list(columns))
            for place, column in zip(places, columns.values(), strict=True):
                file.seek(0)
                cells = pl.read_parquet(file, columns=[place]).to_series()
                # Go through text, or -99.9 would not match its missing mark.
                if cells.dtype == pl.Float32:
                    cells = cells.cast(pl.String).cast(pl.Float64)
                for row, cell in enumerate(cells, 1):
                    column.add(row, cell)
    except pl.exceptions.PolarsError as error:
        raise InvalidInput(f"{path} is not sound Parquet ({str(error).splitlines()[0]}).") from None


def _header(rows: Iterable[Row], columns: Gatherers, options: ReadOptions) -> Header:
    if not options.names:
        return headers.best_header(rows, list(columns))
    widest = max(map(headers.width, islice(rows, headers.SEARCHED_ROWS)), default=0)
    return Header(len(columns) * bool(widest), widest, 0, options.names)
