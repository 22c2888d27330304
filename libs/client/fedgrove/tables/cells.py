"""Collects one column's cells. Each becomes a value, a missing value or an error."""

import math
import re
import sys
from array import array
from collections.abc import Collection
from decimal import Decimal

import numpy as np

from fedgrove.analytics.labels import TRUTHS, label
from fedgrove.errors import InvalidInput
from fedgrove_schema.layout import Array

#: These are the ways in which R, pandas, SQL and spreadsheets write a missing number.
_NO_NUMBER = frozenset({"", "na", "n/a", "nan", "null", "#n/a", "<na>"})
_SPACES = " \u00a0\u202f'\u2019"


def _grammar(mark: str, grouping: str) -> re.Pattern[str]:
    whole = rf"(?:[1-9]\d{{0,2}}(?P<group>[{grouping}])\d{{3}}(?:(?P=group)\d{{3}})*|\d+)"
    return re.compile(
        rf"[+-]?(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?", flags=re.ASCII
    )


_GRAMMARS = {"point": _grammar(".", f",{_SPACES}"), "comma": _grammar(",", f".{_SPACES}")}


def parse(text: str, mark: str) -> float | None:
    """Read a number whose decimal mark is a "point" or a "comma"."""
    if not (match := _GRAMMARS[mark].fullmatch(text := text.replace("\u2212", "-"))):
        return None
    text = (text.replace(match["group"], "") if match["group"] else text).replace(",", ".")
    return int(text) if len(text) < 21 and text.lstrip("+-").isdigit() else float(text)


class Notation:
    """A file's decimal mark, once it is given or one number has shown it."""

    def __init__(self, mark: str | None) -> None:
        self.mark = mark
        self.commas_separate = False

    def mark_for(self, text: str) -> str | None:
        """Return the decimal mark. In a comma-separated file, it defaults to the point."""
        return self.mark or ("point" if self.commas_separate and "," not in text else None)


class Marks:
    """The marks for a missing value. One that is a number also matches its other spellings."""

    def __init__(self, texts: Collection[str]) -> None:
        self.texts = {text.strip().casefold() for text in texts}
        numbers = (
            parse(text, "comma" if parse(text, "point") is None else "point") for text in self.texts
        )
        self.numbers = {number for number in numbers if number is not None}


class NumberCells:
    def __init__(self, name: str, marks: Marks, notation: Notation) -> None:
        self._name, self._marks, self._notation = name, marks, notation
        self._blank = _NO_NUMBER | marks.texts
        self._whole, self._real, self._missing = array("q"), array("d"), 0
        #: Cells such as 1,234, which wait for another to show the decimal mark.
        self._unclear: list[tuple[int, str]] = []

    def add(self, row: int, cell: object) -> None:
        if isinstance(cell, str):
            self._add_text(row, cell.strip())
        elif cell is None or cell != cell:
            self._missing += 1
        elif isinstance(cell, int | float | Decimal):
            self._add_number(row, float(cell) if isinstance(cell, Decimal) else cell)
        else:
            raise self._not_a_number(row, str(cell))

    def finish(self) -> Array:
        for row, text in self._unclear:
            if not (mark := self._notation.mark_for(text)):
                raise InvalidInput(
                    f"Row {row}, column {self._name!r}: {text!r} could be {parse(text, 'point')} "
                    f"or {parse(text, 'comma')}; give --decimal point or --decimal comma."
                )
            self._add_number(row, parse(text, mark) or 0)
        parts = [np.frombuffer(each, each.typecode) for each in (self._whole, self._real) if each]
        # The records' order does not matter to any statistic.
        values = np.concatenate([*parts, np.zeros(self._missing, np.int64)])
        return np.ma.array(values, mask=np.arange(len(values)) >= len(values) - self._missing)

    def _add_text(self, row: int, text: str) -> None:
        folded, mark = text.casefold(), self._notation.mark
        if folded in self._blank:
            self._missing += 1
            return None
        number = parse(text, mark or "point")
        if not mark and ("." in text or "," in text):
            other = parse(text, "comma")
            if number is not None and other is not None:
                return self._unclear.append((row, text))
            self._notation.mark = "comma" if number is None else "point"
            number = other if number is None else number
        if number is None and (number := TRUTHS.get(folded)) is None:
            raise self._not_a_number(row, text)
        return self._add_number(row, number)

    def _add_number(self, row: int, number: float) -> None:
        if number in self._marks.numbers:
            self._missing += 1
        elif isinstance(number, int) and abs(number) < 2**63:
            self._whole.append(number)
        elif math.isfinite(number):
            self._real.append(number)
        else:
            raise self._not_a_number(row, str(number))

    def _not_a_number(self, row: int, text: str) -> InvalidInput:
        place = f"Row {row}, column {self._name!r}: {text[:60]!r}"
        if any(parse(text, mark) is not None for mark in _GRAMMARS):
            return InvalidInput(
                f"{place} does not fit the file's decimal {self._notation.mark}; correct it."
            )
        return InvalidInput(
            f"{place} is not a number; correct it, mark it with --missing, or count the column "
            "with --categories."
        )


class CategoryCells:
    def __init__(self, marks: Marks) -> None:
        self._marks = marks
        self._labels: list[str | None] = []

    def add(self, row: int, cell: object) -> None:
        text = "" if cell is None or cell != cell else label(cell)
        spellings = text.casefold(), str(cell).strip().casefold()
        marked = not self._marks.texts.isdisjoint(spellings) or (
            self._marks.numbers and parse(text, "point") in self._marks.numbers
        )
        self._labels.append(None if marked else sys.intern(text))

    def finish(self) -> list[str | None]:
        return self._labels
