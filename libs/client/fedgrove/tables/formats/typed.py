"""What the formats that store their columns' names and types have in common."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import compress

import polars as pl

from fedgrove.tables import headers
from fedgrove.tables.options import Options
from fedgrove.tables.records import FIRST_KEPT, Records
from fedgrove.tables.samples import sampled_places
from fedgrove.tables.sources import Block, Cells, Hint, Source, Traits, Wanted


class Typed(Source):
    usual_decimal = "point"

    def __init__(self, names: Sequence[str], options: Options) -> None:
        headers.require_any(names)
        self.header, self._skipped = names, options.skip_rows
        self.records = Records(names)

    def top(self, places: list[int], rows: int) -> pl.DataFrame:
        raise NotImplementedError

    def frames(self, wanted: Mapping[int, Hint]) -> Iterator[pl.DataFrame]:
        raise NotImplementedError

    def traits(self, place: int) -> Traits:
        return Traits(is_typed=True)

    def blocks(self, wanted: Wanted) -> Iterator[Block]:
        places, start = list(wanted()), 1
        for frame in self.frames(wanted()):
            rows: Sequence[int] = range(start, start := start + frame.height)
            if self._skipped:
                kept = [number not in self._skipped for number in rows]
                frame, rows = (
                    frame.filter(pl.Series(kept, dtype=pl.Boolean)),
                    list(compress(rows, kept)),
                )
            self.records.pass_over(len(rows))
            yield Block(rows, dict(zip(places, map(Cells, _nameless(frame)), strict=True)))
        self._keep_first(sampled_places(self.header, places))

    def _keep_first(self, places: list[int]) -> None:
        columns = map(_numbers_or_text, _nameless(self.top(places, FIRST_KEPT)))
        for number, cells in enumerate(zip(*columns, strict=True), 1):
            row: list[object] = [None] * (places[-1] + 1)
            for place, cell in zip(places, cells, strict=True):
                row[place] = cell
            if number not in self._skipped:
                self.records.first.append((number, row))


def _nameless(frame: pl.DataFrame) -> list[pl.Series]:
    """Polars takes a name such as "*" or "^a$" for a pattern, even in a single column's methods."""
    return [column.rename("") for column in frame]


def _numbers_or_text(column: pl.Series) -> list[object]:
    if column.dtype.is_numeric() or column.dtype in (pl.String, pl.Categorical, pl.Enum):
        return column.to_list()
    return [None if is_null else "(1 value)" for is_null in column.is_null()]
