"""Collects a column of numbers, dates or durations."""

import math
import re
from collections.abc import Callable, Sequence

import polars as pl

from fedgrove.analytics.times import has_zone
from fedgrove.errors import InvalidInput
from fedgrove.tables.columns import codes, dates, durations, numbers, numerals
from fedgrove.tables.columns.marks import AMONG_VALUES, Marks
from fedgrove.tables.columns.notation import Cell, Notation, Unclear
from fedgrove.tables.sources import Cells, Hint, Traits

_READERS = {"number": numbers.read, "date": dates.read, "duration": durations.read}


class Measure:
    def __init__(self, name: str, marks: Marks, traits: Traits, notation: Notation) -> None:
        self._name, self._marks, self._traits, self._notation = name, marks, traits, notation
        #: "number", "date" or "duration". The first values decide it.
        self._kind: str | None = None
        self._is_whole = True
        #: Some of the cells so far that are not numbers as a program writes them.
        self._odd: frozenset[str] = frozenset()
        #: A block with cells such as 1,234 waits as it is for another cell to show their meaning.
        self._parts: list[pl.Series | tuple[Sequence[int], Cells]] = []

    @property
    def hint(self) -> Hint:
        mark = self._notation.decimal.of(self._name)
        if self._kind != "number" or len(self._odd) > 1 or not (self._is_whole or mark):
            return Hint(pl.String())
        null = next(iter(self._odd), None)
        if null and null.strip().lower() not in self._marks.spellings(AMONG_VALUES):
            return Hint(pl.String())
        return Hint(pl.Int64(), null) if self._is_whole else Hint(pl.Float64(), null, mark)

    @property
    def has_values(self) -> bool:
        return any(not isinstance(part, pl.Series) or part.count() for part in self._parts[-1:])

    def forget(self) -> None:
        """Take back what this column's cells showed of the file's notation."""
        self._notation.decimal.forget(self._name)
        self._notation.day_order.forget(self._name)

    def add(self, rows: Sequence[int], cells: Cells) -> None:
        try:
            self._parts.append(self._values(rows, cells))
        except Unclear:
            self._parts.append((rows, cells))

    def finish(self) -> pl.Series:
        try:
            parts = [p if isinstance(p, pl.Series) else self._values(*p) for p in self._parts]
        except Unclear as unclear:
            raise InvalidInput(str(unclear)) from None
        values = _joined(parts, self._name)
        codes.refuse_labelled_gaps(self._name, values, self._traits.labels, self._marks)
        return values

    def _values(self, rows: Sequence[int], cells: Cells) -> pl.Series:
        values = cells.values
        if values.dtype in (pl.Categorical, pl.Enum):
            values = values.cast(pl.String)
        if cells.numbers is not None and cells.numbers.count():
            values = self._of_mixed(rows, values, cells.numbers)
        elif values.dtype == pl.String:
            values = self._of_text(rows, values)
        else:
            values = _plain(values, self._name)
        if self._traits.labels and self._marks.texts:
            values = codes.without_marked_labels(values, self._traits.labels, self._marks)
        values = self._marks.remove(values)
        if values.dtype.is_float() and not math.isfinite(values.sum()):
            for index in values.is_infinite().arg_true():
                raise self._not_a_value(Cell(rows[index], self._name, str(values[index])))
        return values

    def _of_mixed(self, rows: Sequence[int], texts: pl.Series, typed: pl.Series) -> pl.Series:
        marked = self._marks.remove(typed)
        if self._kind is None and marked.count() * 2 >= texts.count():
            self._kind = "number"
        values = self._of_text(rows, texts)
        if not marked.count():
            return values
        if self._kind not in (None, "number"):
            first = marked.is_not_null().arg_true()[0]
            raise self._not_a_value(Cell(rows[first], self._name, f"{typed[first]:g}"))
        return marked.fill_null(values)

    def _of_text(self, rows: Sequence[int], texts: pl.Series) -> pl.Series:
        values = self._bare_numbers(texts)
        if values.null_count() == texts.null_count():
            return values
        places = (values.is_null() & texts.is_not_null()).arg_true()
        others = texts.gather(places)
        if len(self._odd) < 2:
            bare = others.str.replace(",", ".").cast(pl.Float64, strict=False)
            odd = others.filter(bare.is_null() & (others != ""))
            self._odd |= set(odd.unique().head(2))
        others = others.str.strip_chars()
        filled = ~self._marks.match(others, AMONG_VALUES)
        places, others = places.filter(filled), others.filter(filled)
        if not len(others):
            return values
        more = self._read(
            others, lambda index: Cell(rows[places[index]], self._name, others[index])
        )
        self._is_whole &= more.dtype == pl.Int64
        dtype = pl.Float64() if values.dtype == pl.Float64 else more.dtype
        return values.cast(dtype).scatter(places, more.cast(dtype))

    def _bare_numbers(self, texts: pl.Series) -> pl.Series:
        """Return what can be read without a grammar, which in most files is everything."""
        mark = self._notation.decimal.of(self._name)
        if self._kind != "number":
            return pl.Series(dtype=pl.Null).clear(len(texts))
        if self._is_whole or not mark:
            return texts.cast(pl.Int64, strict=False)
        return numerals.parse_bare(texts, mark)

    def _read(self, texts: pl.Series, at: Callable[[int], Cell]) -> pl.Series:
        self._kind = self._kind or self._commonest_kind(texts)
        values = _READERS[self._kind](texts, at, self._notation)
        if values.has_nulls():
            raise self._not_a_value(at(values.is_null().arg_true()[0]))
        return values

    def _commonest_kind(self, texts: pl.Series) -> str:
        """Go by several cells, so that a slip in the first is blamed and the others are not."""
        kinds = [_kind_of(text, self._notation) or "number" for text in texts.head(5)]
        return max(_READERS, key=kinds.count)

    def _not_a_value(self, cell: Cell) -> InvalidInput:
        is_dated = self._kind == "date" or re.match(r"\d+([-/.])\w+\1\d", cell.text)
        form = " give its form with `date_format`," if is_dated else ""
        return InvalidInput(
            f"{cell} is not a {self._kind or 'number'}; correct it,{form} mark it with `missing`, "
            f"leave the row out with `skip_rows={cell.row}`, or count the column with `categories`."
        )


def _kind_of(text: str, notation: Notation) -> str | None:
    if dates.is_date(text, notation):
        return "date"
    if durations.is_duration(text):
        return "duration"
    return "number" if numbers.is_number(text) else None


def _plain(values: pl.Series, name: str) -> pl.Series:
    """Return a typed column in a type that NumPy has."""
    dtype = values.dtype
    if dtype == pl.Boolean:
        return values.cast(pl.Int8)
    if dtype == pl.Time:
        return values.cast(pl.Duration("us"))
    if dtype in (pl.Int128, pl.UInt128) or (isinstance(dtype, pl.Decimal) and not dtype.scale):
        whole = values.cast(pl.Int64, strict=False)
        return whole if whole.null_count() == values.null_count() else values.cast(pl.Float64)
    if dtype == pl.Decimal:
        return values.cast(pl.Float64)
    if dtype.is_numeric() or dtype.is_temporal() or dtype == pl.Null:
        return values
    raise InvalidInput(f"The column {name!r} holds {dtype}, which is no number, date or duration.")


def _joined(parts: Sequence[pl.Series], name: str) -> pl.Series:
    dtypes = {part.dtype for part in parts if part.count()}
    if len({has_zone(part) for part in parts if part.count()}) > 1:
        raise dates.mixed_zones(name)
    dtypes = dtypes or {part.dtype for part in parts} - {pl.Null(), pl.String()} or {pl.Float64()}
    dtype = max(dtypes, key=lambda each: each.is_float() or each == pl.Datetime)
    return pl.concat([pl.Series(dtype=dtype), *(part.cast(dtype).rename("") for part in parts)])
