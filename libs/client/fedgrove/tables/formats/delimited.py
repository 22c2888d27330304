"""Reads a text file whose cells have a separator.

Polars reads the pieces in which every line is one whole record. Python's `csv` module reads the
others, and the two ends of the file, row by row.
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
from fedgrove.tables.formats.bulk import Bulk
from fedgrove.tables.options import Options
from fedgrove.tables.records import Record, Records
from fedgrove.tables.sources import Block, Cells, Source, Traits, Wanted

_THREADS = min((os.process_cpu_count() or 1) + 2, 8)


class Delimited(Source):
    def __init__(self, path: Path, file: IO[bytes], options: Options, western: bool) -> None:
        self._path, self._options, self.is_assumed_western = path, options, western
        csv.field_size_limit(lines.MAX_LINE_BYTES)
        self._pieces = lines.pieces(path, file, options.encoding, western)
        with self._decoding():
            self._first = next(self._pieces)
            top = list(islice(_lines(self._first), headers.SEARCHED_ROWS + 30))
        self._dialect, self._header, _ = dialects.find(top, options)
        self.header = self._header.cells
        self.records = Records(self.header, options.skip_rows)
        self.usual_decimal = "point" if self._dialect.separator == "," else None
        self._quoting_na = self._places_of_quoted_na() if b'"NA"' in self._first else set()
        self._next_row = 1

    def traits(self, place: int) -> Traits:
        return Traits(quotes_na=place in self._quoting_na)

    def blocks(self, wanted: Wanted) -> Iterator[Block]:
        def in_bulk(piece: bytes) -> tuple[bytes, pl.DataFrame | None]:
            # Polars takes a quote after a space for part of the text.
            style = self._first if b'"' in self._first else piece
            is_padded = b'"' in style and f'{self._dialect.separator} "'.encode() in style
            is_worth_it = len(piece) > lines.SMALL_BYTES and not (
                is_padded or self._dialect.is_escaped
            )
            return piece, bulk.read(piece, wanted()) if is_worth_it else None

        with self._decoding(), ThreadPoolExecutor(_THREADS) as threads:
            yield self._row_by_row(self._first, self._pieces, wanted())
            bulk = Bulk(self._dialect.separator, self.header, [r for _, r in self.records.first])
            parsed = threads.map(in_bulk, self._pieces, buffersize=_THREADS)
            for piece, frame in parsed:
                rows = range(self._next_row, self._next_row + (0 if frame is None else len(frame)))
                if frame is None or any(each in rows for each in self._options.skip_rows):
                    yield self._row_by_row(piece, (piece for piece, _ in parsed), wanted())
                else:
                    self._next_row = rows.stop
                    self.records.pass_over(len(rows))
                    yield Block(rows, {place: Cells(frame[str(place)]) for place in wanted()})

    def _places_of_quoted_na(self) -> set[int]:
        rows = self._dialect.split(_lines(self._first.replace(b'"NA"', b'"\1"')))
        return {place for row in rows if "\1" in row for place, c in enumerate(row) if c == "\1"}

    def _row_by_row(
        self, piece: bytes, following: Iterator[bytes], wanted: Mapping[int, object]
    ) -> Block:
        records = self.records.among(self._rows(piece, following))
        columns = {
            place: [(row[place] or None) if place < len(row) else None for _, row in records]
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

        source, rows_of_header = unread(), max(self._header.row + 1 - self._next_row, 0)
        try:
            # A title's quotes need not be in order.
            for _ in islice(self._dialect.split(source), rows_of_header):
                self._next_row, row_has_ended = self._next_row + 1, True
            for row in self._dialect.split(source, strict=True):
                yield self._next_row, row
                self._next_row, row_has_ended = self._next_row + 1, True
        except csv.Error as error:
            raise InvalidInput(
                f"Row {self._next_row} has a stray quote ({error}); remove it, or put its cell in "
                "quotes and double the one inside."
            ) from None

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
