"""Reads a piece of a text file with Polars, if every line of it is one whole record.

Polars pads a short row and cuts a long one without a word. So each line gets one more cell, which
is in the last column only if the row had the right length.
"""

from collections.abc import Iterable, Mapping, Sequence

import polars as pl

from fedgrove.tables.records import Row, is_blank
from fedgrove.tables.sources import Hint

_END = "\x1f"


class Bulk:
    def __init__(self, separator: str, header: Row, first: Sequence[Row]) -> None:
        self._separator, self._header = separator, header
        #: Rows may end with more separators than the header does.
        self._size = max(len(header), len(first[0]) if first else 0)
        #: The columns that had no blank in the first rows. Any of them shows a blank row cheaply.
        columns = enumerate(zip(*first[:300], strict=False))
        self._full = [place for place, cells in columns if not any(map(is_blank, cells))]

    def read(self, piece: bytes, wanted: Mapping[int, Hint]) -> pl.DataFrame | None:
        """Return a frame that has the wanted columns, each named by its place."""
        line_end, kept = (b"\r", b"") if b"\r" in piece else (b"\n", b"\n")
        marked = piece.replace(line_end, f"{self._separator}{_END}".encode() + kept)
        lines = (len(marked) - len(piece)) // (1 + len(kept))
        spare = range(len(self._header), self._size)
        is_covered = any(place in wanted and not wanted[place].null for place in self._full)
        places = [*wanted, *([] if is_covered else self._full[:1])]

        frame = self._parse(marked, [*places, *spare, self._size], wanted)
        if frame is None:  # Some cell is not what its hint said.
            frame = self._parse(marked, [*places, *spare, self._size], {})
        if frame is None or len(frame) != lines or not frame[:, -1].eq_missing(_END).all():
            return None
        if any(frame[str(place)].count() for place in spare):
            return None
        if _has_blank_row(frame[str(place)] for place in places):
            whole = self._parse(marked, range(self._size), {})
            if whole is None or _has_blank_row(whole):
                return None
        return None if self._has_header({p: frame[str(p)] for p in wanted}) else frame

    def _parse(
        self, marked: bytes, places: Iterable[int], hints: Mapping[int, Hint]
    ) -> pl.DataFrame | None:
        nulls = {str(place): hint.null for place, hint in hints.items() if hint.null}
        # With decimal commas, Polars would still take the point of 1.234 for a decimal mark.
        marks = {hint.decimal for hint in hints.values()} - {None}
        has_commas = marks == {"comma"} and b"." not in marked
        dtypes = {
            p: hint.dtype for p, hint in hints.items() if has_commas or hint.decimal != "comma"
        }
        try:
            return pl.read_csv(
                marked,
                has_header=False,
                separator=self._separator,
                schema={str(p): dtypes.get(p, pl.String()) for p in range(self._size + 1)},
                null_values=nulls or None,
                decimal_comma=has_commas,
                columns=sorted(set(places)),
            )
        except pl.exceptions.PolarsError:
            return None

    def _has_header(self, columns: Mapping[int, pl.Series]) -> bool:
        """Return whether every column has its own name among its cells."""
        if any(each.dtype.is_numeric() for each in columns.values()):
            return False
        for place, cells in sorted(columns.items(), key=lambda each: each[1].dtype == pl.String):
            texts = cells.unique().cast(pl.String) if cells.dtype == pl.Categorical else cells
            name = str(self._header[place]).strip(' "\ufeff')
            alike = texts.filter(texts.str.contains(f"(?i){pl.escape_regex(name)}"))
            if not (alike.str.strip_chars(' "\ufeff').str.to_lowercase() == name.lower()).any():
                return False
        return True


def _has_blank_row(columns: Iterable[pl.Series]) -> bool:
    columns, rows = sorted(columns, key=lambda each: not each.dtype.is_numeric()), None
    for full in (each for each in columns if not each.has_nulls()):
        # A text that is empty or begins with a space sorts before all others.
        if full.dtype.is_numeric() or (full.dtype == pl.String and str(full.min())[:1] > " "):
            return False
    for column in columns:
        cells = column if rows is None else column.gather(rows)
        if cells.dtype.is_numeric():
            is_empty = cells.is_null()
        else:
            is_empty = (cells.cast(pl.String).str.strip_chars() == "").fill_null(True)
        if not len(rows := is_empty.arg_true() if rows is None else rows.filter(is_empty)):
            return False
    return True
