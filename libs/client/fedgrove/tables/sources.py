"""What the reader of each format gives: a header, and blocks of cells."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import polars as pl

from fedgrove.tables.records import Records, Row


class Hint(NamedTuple):
    """What the CSV parser may do by itself with a column's next cells, to save time."""

    dtype: pl.DataType
    null: str | None = None
    decimal: str | None = None


#: Returns the wanted columns by place. Their hints change as they see more cells.
type Wanted = Callable[[], Mapping[int, Hint]]


class Cells(NamedTuple):
    """One column's part of a block."""

    values: pl.Series
    #: In a workbook, numbers and text share a column. `values` then has only the text.
    numbers: pl.Series | None = None


class Block(NamedTuple):
    #: The records' row numbers, as a person who opens the file would count them.
    rows: Sequence[int]
    cells: Mapping[int, Cells]


@dataclass(frozen=True)
class Traits:
    """What a format knows of a column."""

    #: The format has types and nulls, so its text is not a number or a null that was written out.
    is_typed: bool = False
    #: "NA" stands in quotes, as R writes the text and not the missing value.
    quotes_na: bool = False
    labels: Mapping[Any, str] = field(default_factory=dict)


class Source:
    header: Row
    #: Holds the first and last records, once all blocks have been read.
    records: Records
    #: The decimal mark to assume for 1.234 if nothing in the file shows one.
    usual_decimal: str | None = None
    #: The file does not name its encoding, and is being read as Windows-1252.
    is_assumed_western = False

    def traits(self, place: int) -> Traits:
        return Traits()

    def blocks(self, wanted: Wanted) -> Iterator[Block]:
        raise NotImplementedError
