"""The marks for a missing value: the user's, and those that programs write."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property
from string import ascii_lowercase

import polars as pl

from fedgrove.errors import InvalidInput
from fedgrove.tables import headers
from fedgrove.tables.columns import numerals
from fedgrove.tables.records import Row

#: R, pandas, SQL and spreadsheets write these in a column of any kind.
AMONG_NAMES = frozenset({"NA", "NaN", "nan", "NaT", "NULL", "null", "#N/A", "<NA>", "\\N"})
#: These are missing, in any letter case, only where the other cells are numbers or dates.
AMONG_VALUES = frozenset(
    {*map(str.lower, AMONG_NAMES), "n/a", ".", *(f".{letter}" for letter in ascii_lowercase)}
)

_DAY = re.compile(r"\d{4}-\d\d-\d\d([t ].*)?")
_LIKE_A_NAME = re.compile(r".*[^\W\d].*(?<![<>!=])")


def by_column(given: Sequence[str], header: Row) -> defaultdict[int, list[str]]:
    """Return each column's marks by its place. One is written `MARK` or `COLUMN=MARK`."""
    names = list(map(headers.plain, header))
    everywhere, own = [], []
    for each in given:
        cuts = [(each[: at.start()], each[at.end() :]) for at in re.finditer("=", each)]
        if named := [cut for cut in cuts if cut[0].strip() and headers.plain(cut[0]) in names]:
            own.append(named[-1])
        elif cuts and _LIKE_A_NAME.fullmatch(cuts[0][0]):
            raise InvalidInput(
                f"The mark {each!r} names the column {cuts[0][0]!r}, which the file lacks."
            )
        else:
            everywhere.append(each)
    marks = defaultdict[int, list[str]](everywhere.copy)
    for column, mark in own:
        for place in (i for i, name in enumerate(names) if name == headers.plain(column)):
            marks[place].append(mark)
    return marks


class Marks:
    """One column's marks. A mark that is a number or a date also matches its other spellings."""

    def __init__(self, missing: Collection[str], kept: Collection[str]) -> None:
        self.texts = {text.strip().lower() for text in missing}
        self.kept = {text.strip().lower() for text in kept}

    @cached_property
    def numbers(self) -> pl.Series:
        texts = pl.Series(sorted(self.texts), dtype=pl.String)
        return numerals.in_either(texts, "point").drop_nulls()

    def spellings(self, usual: Collection[str] = ()) -> set[str]:
        return {"", *self.texts, *set(usual) - self.kept}

    def match(self, texts: pl.Series, usual: Collection[str] = ()) -> pl.Series:
        """Return which of these stripped texts are blank, marked, or among the `usual` marks."""
        marks = list(self.spellings(usual))
        # Lowering the case is slow, and most cells are too long to be a mark.
        is_short = texts.str.len_chars() <= max(map(len, marks))
        short = is_short.arg_true()
        return is_short.scatter(short, texts.gather(short).str.to_lowercase().is_in(marks))

    def remove(self, values: pl.Series) -> pl.Series:
        """Return numbers, dates or any other typed values with nulls for the marked ones."""
        if values.dtype.is_float() and math.isnan(values.sum()):
            values = values.fill_nan(None)
        if not self.texts:
            return values
        if values.dtype.is_numeric():
            marks = self.numbers
            if values.dtype.is_integer():
                marks = marks.filter(marks == marks.floor())
        elif values.dtype in (pl.Date, pl.Datetime):
            # A mark matches as far as it goes: a whole day, or one moment of it.
            for text in filter(_DAY.fullmatch, self.texts):
                on_day = values.dt.date() == pl.Series([text[:10]]).str.to_date("%F", strict=False)
                if text[11:] and values.dtype == pl.Datetime:
                    on_day &= values.dt.to_string("%T").str.starts_with(text[11:19])
                values = values.set(on_day.fill_null(False), None)
            return values
        else:
            return values
        marked = marks.cast(values.dtype, strict=False).drop_nulls()
        return values.set(values.is_in(marked.implode()), None)
