"""Reads a text file whose cells have a separator.

Polars reads the pieces in which every line is one whole record. It pads a short row without a word,
so Python's `csv` module reads the others, and the two ends of the file, row by row.
"""

import csv
import io
import os
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import IO

import polars as pl

from fedgrove.errors import InvalidInput
from fedgrove.tables import headers
from fedgrove.tables.encodings import NotUtf8
from fedgrove.tables.formats import dialects, lines
from fedgrove.tables.options import Options
from fedgrove.tables.records import Record, Records, is_blank, word
from fedgrove.tables.sources import Block, Cells, Source, Traits, Wanted

#: This is added to each line as one more cell. It is in its place only if the row is whole.
_END = "\x1f"
_THREADS = min(os.process_cpu_count() or 1, 8)


class Delimited(Source):
    def __init__(self, path: Path, file: IO[bytes], options: Options, western: bool) -> None:
        self._path, self._options, self.is_assumed_western = path, options, western
        csv.field_size_limit(lines.MAX_LINE_BYTES)
        self._pieces = lines.pieces(path, file, options.encoding, western)
        with self._decoding():
            self._first = next(self._pieces)
            top = list(islice(_lines(self._first), headers.SEARCHED_ROWS + 30))
        self._dialect, self._header, rows = dialects.find(top, options)
        self.header = self._header.cells
        self.records = Records(self.header, options.skip_rows)
        self.usual_decimal = "point" if self._dialect.separator == "," else None
        #: Rows may end with more separators than the header does.
        self._size = max(len(self.header), len(rows[0]) if rows else 0)
        self._is_plain = f'{self._dialect.separator} "'.encode() not in self._first
        self._quotes_na = b'"NA"' in self._first
        #: The first named column, which shows a blank row or a repeated header.
        self._key = next(place for place, cell in enumerate(self.header) if not is_blank(cell))
        self._next_row = 1

    def traits(self, place: int) -> Traits:
        return Traits(quotes_na=self._quotes_na)

    def blocks(self, wanted: Wanted) -> Iterator[Block]:
        def in_bulk(piece: bytes) -> tuple[bytes, pl.DataFrame | None]:
            return piece, self._whole_lines(piece, wanted())

        with self._decoding(), ThreadPoolExecutor(_THREADS) as threads:
            yield self._row_by_row(self._first, self._pieces, wanted())
            parsed = threads.map(in_bulk, self._pieces, buffersize=_THREADS + 1)
            for piece, frame in parsed:
                rows = range(self._next_row, self._next_row + (0 if frame is None else len(frame)))
                if frame is None or any(each in rows for each in self._options.skip_rows):
                    yield self._row_by_row(piece, (piece for piece, _ in parsed), wanted())
                else:
                    self._next_row = rows.stop
                    self.records.pass_over(len(rows))
                    yield Block(rows, {place: Cells(frame[str(place)]) for place in wanted()})

    def _row_by_row(
        self, piece: bytes, following: Iterator[bytes], wanted: Mapping[int, object]
    ) -> Block:
        records = self.records.among(self._rows(piece, following))
        columns = {
            place: [row[place] if place < len(row) else None for _, row in records]
            for place in wanted
        }
        cells = {place: Cells(pl.Series(each, dtype=pl.String)) for place, each in columns.items()}
        return Block([number for number, _ in records], cells)

    def _rows(self, piece: bytes, following: Iterator[bytes]) -> Iterator[Record]:
        """Yield a piece's rows. If it ends inside a quoted cell, read on into the next piece."""
        row_has_ended = True

        def unread() -> Iterator[str]:
            nonlocal row_has_ended
            for each in chain([piece], following):
                for line in _lines(each):
                    row_has_ended = False
                    yield line
                if row_has_ended:
                    return

        source = unread()
        try:
            # A title's quotes need not be in order.
            for _ in islice(
                self._dialect.split(source), max(self._header.row + 1 - self._next_row, 0)
            ):
                self._next_row, row_has_ended = self._next_row + 1, True
            for row in self._dialect.split(source, strict=True):
                yield self._next_row, row
                self._next_row, row_has_ended = self._next_row + 1, True
        except csv.Error as error:
            raise InvalidInput(f"Row {self._next_row} has a stray quote ({error}).") from None

    def _whole_lines(self, piece: bytes, wanted: Mapping[int, pl.DataType]) -> pl.DataFrame | None:
        """Return the wanted columns, or None if some line may not be one whole record."""
        if not self._is_plain or len(piece) <= lines.SMALL_BYTES:
            return None
        separator, size = self._dialect.separator, self._size
        line_end, kept = (b"\r", b"") if b"\r" in piece else (b"\n", b"\n")
        marked = piece.replace(line_end, f"{separator}{_END}".encode() + kept)
        count = (len(marked) - len(piece)) // (1 + len(kept))
        spare = range(len(self.header), size)
        places = sorted({self._key, *wanted, *spare, size})
        frame = self._parse(marked, places, wanted)
        frame = self._parse(marked, places, {}) if frame is None else frame
        if frame is None or len(frame) != count or not frame[str(size)].eq_missing(_END).all():
            return None
        if any(frame[str(place)].count() for place in spare):
            return None
        return None if self._has_blank_row(frame, marked) or self._has_header(frame) else frame

    def _parse(
        self, marked: bytes, places: list[int], dtypes: Mapping[int, pl.DataType]
    ) -> pl.DataFrame | None:
        schema = {str(place): dtypes.get(place, pl.String()) for place in range(self._size + 1)}
        separator = self._dialect.separator
        try:
            return pl.read_csv(
                marked, has_header=False, separator=separator, schema=schema, columns=places
            )
        except pl.exceptions.PolarsError:
            return None

    def _has_blank_row(self, frame: pl.DataFrame, marked: bytes) -> bool:
        first = frame[str(self._key)]
        if not first.has_nulls() and (first.dtype.is_numeric() or str(first.min()).strip()):
            return False
        blank = rf'(?m)^[\x{ord(self._dialect.separator):02x} \t"]*{_END}'
        return pl.Series([marked]).cast(pl.String).str.contains(blank).any()

    def _has_header(self, frame: pl.DataFrame) -> bool:
        if any(dtype.is_numeric() for dtype in frame.dtypes):
            return False
        name, first = word(self.header[self._key]), frame[str(self._key)]
        first = first.unique().cast(pl.String) if first.dtype == pl.Categorical else first
        alike = first.filter(first.str.len_chars().is_between(len(name), len(name) + 3))
        return (alike.str.strip_chars(' "\ufeff').str.to_lowercase() == name).any()

    @contextmanager
    def _decoding(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError as error:
            encoding = self._options.encoding or getattr(error, "encoding", "utf-8")
            if encoding == "utf-8" and not self._options.encoding:
                raise NotUtf8 from None
            raise InvalidInput(f"{self._path} cannot be read as {encoding}: {error}.") from None


def _lines(piece: bytes) -> Iterator[str]:
    return io.StringIO(piece.decode(), newline="")
