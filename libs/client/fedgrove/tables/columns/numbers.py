"""Reads a column's text as numbers."""

from collections.abc import Callable

import polars as pl

from fedgrove.analytics.labels import TRUTHS
from fedgrove.errors import InvalidInput
from fedgrove.tables.columns import numerals
from fedgrove.tables.columns.notation import Cell, Notation, Unclear


def is_number(text: str) -> bool:
    one = pl.Series([text])
    return text.lower() in TRUTHS or any(numerals.fit(one, m).item() for m in numerals.MARKS)


def read(texts: pl.Series, at: Callable[[int], Cell], notation: Notation) -> pl.Series:
    """Return the texts' numbers, with a null for each text that is not one."""
    texts = texts.str.to_lowercase().replace(TRUTHS)
    mark = notation.decimal.of(at(0).column) or _shown_mark(texts, at, notation)
    values = numerals.parse(texts, mark)
    if values.has_nulls() and is_number((cell := at(values.is_null().arg_true()[0])).text):
        raise InvalidInput(f"{cell} does not fit the file's decimal {mark}; correct it.")
    return values


def _shown_mark(texts: pl.Series, at: Callable[[int], Cell], notation: Notation) -> str:
    point, comma = (numerals.fit(texts, mark) for mark in numerals.MARKS)
    if len(telling := (point != comma).arg_true()):
        notation.decimal.show(mark := "point" if point[telling[0]] else "comma", at(telling[0]))
        return mark
    if not len(unclear := (point & texts.str.contains("[.,]")).arg_true()):
        return "point"
    cell = at(unclear[0])
    has_commas = "comma" in notation.decimal.ways or texts.str.contains(",").any()
    if notation.usual_decimal and not has_commas:
        notation.decimal.show(notation.usual_decimal, cell)
        return notation.usual_decimal
    first, second = (numerals.parse(pl.Series([cell.text]), m).item() for m in numerals.MARKS)
    raise Unclear(
        f"{cell} could be {first} or {second}; give `decimal='point'` or `decimal='comma'`."
    )
