"""A table's first and last records, with what kind of thing each cell is."""

import re
from collections.abc import Collection, Mapping
from itertools import compress
from typing import Any

import numpy as np
import polars as pl

from fedgrove.tables.columns import numerals
from fedgrove.tables.columns.marks import AMONG_VALUES, Marks
from fedgrove.tables.records import Records, Row, is_blank

_MOST_COLUMNS = 12
#: A label is words, N=40 or 25%, and not an identifier such as P041 or A17.
_LABEL = re.compile(r"(?=.*[^\W\d]{2})(\D*|.*\s.*)|[^\W\d]|[nN] ?= ?\d+|\d+%", re.DOTALL)


def sampled_places(header: Row, wanted: Collection[int]) -> list[int]:
    """Return the first columns, where a row's label stands, and the first wanted ones."""
    return sorted({*range(min(len(header), _MOST_COLUMNS)), *sorted(wanted)[:_MOST_COLUMNS]})


class Sample:
    """Its arrays have a row for each kept record, and a column for each sampled place."""

    def __init__(
        self,
        records: Records,
        header: Row,
        found: Mapping[int, pl.Series],
        marks: Mapping[int, Marks],
        decimal: str | None,
    ) -> None:
        kept = [*records.first, *records.last]
        self.rows = [number for number, _ in kept]
        #: So many records lie between the first ones and the last, or after the first.
        self.unseen, self.first_count = records.count - len(kept), len(records.first)
        self.has_end = bool(records.last) or not self.unseen
        places = sampled_places(header, found)
        # The row numbers that pandas and R write have no heading, and a total gets one too.
        places = [p for p in places if not is_blank(header[p]) or not _counts(kept, p)]
        self.names = [str(header[place]) for place in places]
        #: The whole columns of numbers, where they were read.
        self.whole = {
            index: found[place]
            for index, place in enumerate(places)
            if place in found and found[place].dtype.is_numeric()
        }
        columns = [
            _parsed([row[p] if p < len(row) else None for _, row in kept], marks[p], decimal)
            for p in places
        ]
        self.texts = [texts.to_list() for texts, _ in columns]
        shape = len(places), len(kept)
        self.numbers = np.array([n.to_numpy() for _, n in columns], float).reshape(shape).T
        self.is_number = np.isfinite(self.numbers)
        self.is_filled = np.array([t.is_not_null() for t, _ in columns], bool).reshape(shape).T
        self.is_text = self.is_filled & ~self.is_number
        marked = [marks[p].remove(n).is_null() for p, (_, n) in zip(places, columns, strict=True)]
        self.is_marked = self.is_number & np.array(marked, bool).reshape(shape).T
        self._text_columns = [list(compress(range(len(places)), r)) for r in self.is_text.tolist()]

    def texts_of(self, row: int) -> list[str]:
        return [self.texts[column][row] for column in self._text_columns[row]]

    def decimal_places(self, row: int, column: int) -> int:
        """Return how many places a number is written with, counting the 0 of 55.0."""
        number = self.numbers[row, column]
        written = re.fullmatch(r"-?\d+[.,](\d{1,2})", self.texts[column][row])
        return max(len(written[1]) if written else 0, numerals.decimal_places(number))

    def is_label(self, row: int, column: int) -> bool:
        return bool(self.is_text[row, column] and _LABEL.fullmatch(self.texts[column][row]))


def _parsed(cells: list[Any], marks: Marks, decimal: str | None) -> tuple[pl.Series, pl.Series]:
    """Return the cells as text, with nulls for the missing ones, and their numbers."""
    typed = [float(cell) if type(cell) in (int, float) else None for cell in cells]
    texts = pl.Series([None if c is None else _written(c) for c in cells], dtype=pl.String)
    texts = texts.str.strip_chars()
    numbers = pl.Series(typed, dtype=pl.Float64).fill_null(
        numerals.in_either(texts, decimal or "point")
    )
    is_missing = marks.match(texts, AMONG_VALUES) | texts.str.contains(r"^[^\w]*$")
    return texts.set((is_missing & numbers.is_null()).fill_null(True), None), numbers


def _written(cell: object) -> str:
    return f"{cell:.15g}" if isinstance(cell, float) else str(cell)


def _counts(kept: list[tuple[int, Row]], place: int) -> bool:
    return all(place < len(row) and re.fullmatch(r"\d+(\.0)?", str(row[place])) for _, row in kept)
