"""Reads a sheet of an Excel workbook."""

from collections.abc import Iterator, Sequence
from itertools import batched, islice
from pathlib import Path
from typing import IO, Any, NamedTuple

import polars as pl
import python_calamine as calamine

from fedgrove.errors import InvalidInput
from fedgrove.tables import headers
from fedgrove.tables.formats import formulas
from fedgrove.tables.headers import Header
from fedgrove.tables.options import Options
from fedgrove.tables.records import Record, Records, misshapen, width
from fedgrove.tables.sources import Block, Cells, Source, Wanted

_ROWS_AT_A_TIME = 65536


class _Sheet(NamedTuple):
    cells: Any
    header: Header


class Workbook(Source):
    def __init__(self, path: Path, file: IO[bytes], options: Options) -> None:
        self._file, self._options = file, options
        try:
            with calamine.load_workbook(file) as book:
                self._sheet, self._header = _chosen_sheet(book, options)
        except calamine.PasswordError:
            raise InvalidInput(f"{path} has a password; save a copy that has none.") from None
        except calamine.CalamineError as error:
            raise InvalidInput(f"{path} cannot be read as a workbook ({error}).") from None
        self.header = self._header.cells
        headers.require_any(self.header)
        self.records = Records(self.header, options.skip_rows, ragged=True)

    def blocks(self, wanted: Wanted) -> Iterator[Block]:
        places = list(wanted())
        for rows in batched(self._rows(places), _ROWS_AT_A_TIME, strict=False):
            records = self.records.among(rows)
            columns = {
                p: _cells([r[p] if p < len(r) else None for _, r in records]) for p in places
            }
            yield Block([number for number, _ in records], columns)

    def _rows(self, wanted: Sequence[int]) -> Iterator[Record]:
        merged = _Merged(self._sheet, self._header.row)
        # Names that the user gave are for the columns in use, which may not begin with A.
        left = self._sheet.start[1] if self._options.names else 0
        for number, places in formulas.uncalculated(self._file, self._sheet.name).items():
            if number > self._header.row and number not in self._options.skip_rows:
                for place in {each - left for each in places}.intersection(wanted):
                    raise InvalidInput(
                        f"Row {number}, column {self.header[place]!r}: the formula was saved "
                        "without its result; open the workbook in a spreadsheet program and save "
                        f"it or, if the row is a total, leave it out with `skip_rows={number}`."
                    )
        for number, row in islice(_numbered(self._sheet), self._header.row, None):
            merged.fill(number, row)
            row = row[left:]
            is_long = self._options.names and width(row[len(self.header) :])
            if is_long and number not in self._options.skip_rows:
                raise misshapen(number, row, len(self.header))
            yield number, row


class _Merged:
    """Gives each row of a merged range the value, which the file has only in its first cell.

    The range's other columns stay blank, as they are about something else.
    """

    def __init__(self, sheet: Any, header_row: int) -> None:
        ranges = [each for each in sheet.merged_cell_ranges or () if each[0][0] >= header_row]
        self._coming = sorted(ranges, reverse=True)
        #: By place, the last row's number and the value.
        self._open: dict[int, tuple[int, object]] = {}

    def fill(self, number: int, row: list[object]) -> None:
        while self._coming and self._coming[-1][0][0] < number:
            (_, place), (bottom, _) = self._coming.pop()
            if place < len(row):
                self._open[place] = bottom + 1, row[place]
        # A row with no cell of its own is only the lower half of a tall record.
        for place, (last, value) in self._open.items() if self._open and width(row) else ():
            if number <= last:
                row[place] = value


def _chosen_sheet(book: Any, options: Options) -> _Sheet:
    sheets = [s for s in book.sheets_metadata if s.typ == calamine.SheetTypeEnum.WorkSheet]
    titles = ", ".join(repr(sheet.name) for sheet in sheets)
    if options.sheet is not None:
        sheets = [s for s in sheets if headers.plain(s.name) == headers.plain(options.sheet)]
    if not sheets:
        raise InvalidInput(f"The workbook has no sheet {options.sheet!r}; it has {titles}.")
    best, complete = None, 0
    for name in (sheet.name for sheet in sheets):
        try:
            cells = book.get_sheet_by_name(name, load_merged_cells=True)
        except calamine.MergedCellsNotSupported:
            raise InvalidInput("This is an OpenDocument workbook; save it as .xlsx.") from None
        sheet = _Sheet(cells, headers.find(_numbered(cells), options))
        complete += sheet.header.found == len(options.sought) and bool(sheet.header.cells)
        best = max(best or sheet, sheet, key=lambda s: (s.header.found, width(s.header.cells)))
    if complete > 1:
        raise InvalidInput(f"Several sheets have such a table; choose with `sheet` from {titles}.")
    assert best
    return best


def _numbered(sheet: Any) -> Iterator[tuple[int, list[object]]]:
    """Yield every row from the sheet's first, with its cells from column A."""
    if sheet.start is None:
        return
    margin: list[object] = [None] * sheet.start[1]
    for number, row in enumerate(sheet.iter_rows(preserve_errors=True, empty_as_none=True), 1):
        yield number, (margin + row if margin else row)


def _cells(column: Sequence[Any]) -> Cells:
    are_numbers = [type(cell) in (int, float) for cell in column]
    numbers = [c if is_number else None for c, is_number in zip(column, are_numbers, strict=True)]
    texts = [None if n or c is None else _text(c) for c, n in zip(column, are_numbers, strict=True)]
    typed = pl.Series(numbers, dtype=pl.Float64)
    is_whole = ((typed == typed.floor()) & (typed.abs() < 2**53)).all()
    return Cells(pl.Series(texts, dtype=pl.String), typed.cast(pl.Int64) if is_whole else typed)


def _text(cell: object) -> str:
    return cell.value if isinstance(cell, calamine.CellError) else str(cell)
