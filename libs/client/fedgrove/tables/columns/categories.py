"""Collects a column of names or codes, which keep their spelling."""

from collections.abc import Sequence

import polars as pl

from fedgrove.analytics.labels import label
from fedgrove.errors import InvalidInput
from fedgrove.tables.columns import numerals
from fedgrove.tables.columns.marks import AMONG_NAMES, AMONG_VALUES, Marks
from fedgrove.tables.columns.notation import Notation
from fedgrove.tables.sources import Cells, Hint, Traits


class Category:
    def __init__(self, name: str, marks: Marks, traits: Traits, notation: Notation) -> None:
        self._name, self._marks, self._traits, self._notation = name, marks, traits, notation
        #: Identifiers and free text are kept as plain strings, which is cheaper.
        self.dtype: pl.DataType = pl.Categorical()
        self._parts: list[pl.Series] = []
        self._usual_marks = [each for each in AMONG_NAMES if each.lower() not in marks.kept]

    @property
    def hint(self) -> Hint:
        return Hint(self.dtype)

    def add(self, rows: Sequence[int], cells: Cells) -> None:
        values = cells.values
        if cells.numbers is not None and cells.numbers.count():
            values = values.fill_null(_spelled(cells.numbers))
        if values.dtype in (pl.String, pl.Categorical, pl.Enum):
            values = values.cast(self.dtype)
        self._parts.append(values)

    def finish(self) -> pl.Series:
        values = pl.concat(self._parts or [pl.Series(dtype=self.dtype)])
        if values.dtype == pl.String:
            usual = [] if self._traits.is_typed else self._usual_marks
            return _without(values, self._marks.match(values) | values.is_in(usual))
        if values.dtype != pl.Categorical and not self._traits.labels:
            return self._marks.remove(values)
        if values.dtype != pl.Categorical:
            distinct = values.unique().drop_nulls()
            names = self._names(_spelled(distinct)).cast(pl.Categorical)
            return values.replace_strict(distinct, names, default=None)
        codes = values.to_physical()
        used = codes.unique().drop_nulls()
        texts = used.cat.to(values.dtype).cast(pl.String)
        if (names := self._names(texts)).equals(texts):
            return values
        by_code = pl.Series(dtype=pl.String).clear(max(used) + 1).scatter(used, names)
        return by_code.cast(pl.Categorical).gather(codes)

    def _names(self, texts: pl.Series) -> pl.Series:
        names = texts.str.strip_chars()
        marked = self._marks.match(names)
        if len(self._marks.numbers):
            marked |= numerals.in_either(names, "point").is_in(self._marks.numbers.implode())
        names = _without(names, marked)
        if labels := {label(code): text for code, text in self._traits.labels.items()}:
            names = names.replace(labels).str.strip_chars()
            return _without(names, self._marks.match(names))
        return names if self._traits.is_typed else self._as_programs_write(names)

    def _as_programs_write(self, names: pl.Series) -> pl.Series:
        """Undo what writing a column out as text did to it."""
        bare = _without(names, self._marks.match(names, AMONG_VALUES))
        mark = self._notation.decimal.agreed or "point"
        if bare.count() and all(numerals.fit(each, mark).all() for each in (bare.head(9), bare)):
            return _codes(bare, mark, any(part.has_nulls() for part in self._parts))
        if "NA" in self._usual_marks and (names == "NA").any():
            self._refuse_unclear_na(bare)
        return _without(names, names.is_in(self._usual_marks))

    def _refuse_unclear_na(self, others: pl.Series) -> None:
        if others.count() and (self._traits.quotes_na or others.str.contains("^[A-Z]{2}$").all()):
            mark = f"{self._name}=NA"
            raise InvalidInput(
                f"In the column {self._name!r}, 'NA' could be a missing value or a name like "
                f"{others.drop_nulls().min()!r}; give `missing={mark!r}` or `not_missing={mark!r}`."
            )


def _without(names: pl.Series, unwanted: pl.Series) -> pl.Series:
    return names.set(unwanted.fill_null(False), None) if unwanted.any() else names


def _codes(numbers: pl.Series, mark: str, has_blank: bool) -> pl.Series:
    if mark == "comma" and not numbers.str.contains(".", literal=True).any():
        numbers = numbers.str.replace(",", ".", literal=True)
    # pandas writes every whole number in this way once a column has a missing value.
    is_widened = numbers.str.contains(r"^-?(0|[1-9][0-9]*)\.0$").all()
    # Without one, 250.0 is more likely a diagnosis than a number.
    is_widened &= has_blank or numbers.str.contains(r"^.{1,4}$").all()
    return numbers.str.head(-2) if is_widened else numbers


def _spelled(numbers: pl.Series) -> pl.Series:
    distinct = numbers.unique().drop_nulls()
    names = pl.Series([label(each) for each in distinct.to_numpy()], dtype=pl.String)
    return numbers.replace_strict(distinct, names, default=None)
