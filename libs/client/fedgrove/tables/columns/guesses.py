"""Collects a column of which the user has not said whether it holds values or names."""

from collections.abc import Sequence

import polars as pl

from fedgrove.errors import InvalidInput
from fedgrove.tables.columns.categories import Category
from fedgrove.tables.columns.measures import Measure
from fedgrove.tables.sources import Cells, Hint, Traits

#: These would lose digits as numbers.
_IDENTIFIER = r"^\s*(0[0-9]+([.,][0-9]+)?|[0-9]{19,})\s*$"
#: More distinct texts than this, among the first 5,000, are identifiers or free text.
_MOST_CATEGORIES = 1000


class Guess:
    """The first block that has a value decides. A column that is not all values is one of names."""

    def __init__(self, measure: Measure, category: Category, traits: Traits) -> None:
        self._measure, self._category, self._traits = measure, category, traits
        self._chosen: Measure | Category | None = None
        self._waiting: list[tuple[Sequence[int], Cells]] = []

    @property
    def hint(self) -> Hint:
        return self._chosen.hint if self._chosen else Hint(pl.String())

    def add(self, rows: Sequence[int], cells: Cells) -> None:
        if self._chosen:
            return self._chosen.add(rows, cells)
        self._waiting.append((rows, cells))
        if not self._is_names(cells.values) and self._is_measured(rows, cells):
            self._chosen = self._measure if self._measure.has_values else None
            return None
        self._chosen = self._category
        top = cells.values.head(5000)
        is_plain = self._traits.is_typed and not self._traits.labels
        if top.dtype == pl.String and (is_plain or top.n_unique() > _MOST_CATEGORIES):
            self._category.dtype = pl.String()
        for each in self._waiting:
            self._category.add(*each)
        return None

    def finish(self) -> pl.Series:
        return (self._chosen or self._measure).finish()

    def _is_names(self, values: pl.Series) -> bool:
        if labels := self._traits.labels:
            return bool(values.count()) and all(v in labels for v in values.unique().drop_nulls())
        if values.dtype in (pl.String, pl.Categorical, pl.Enum):
            return self._traits.is_typed or bool(values.str.contains(_IDENTIFIER).any())
        return False

    def _is_measured(self, rows: Sequence[int], cells: Cells) -> bool:
        try:
            self._measure.add(rows, cells)
        except InvalidInput:
            self._measure.forget()
            return False
        return True
