"""Labelled codes in a column of numbers, such as 999 for "refused"."""

import re
from collections.abc import Mapping
from typing import Any

import polars as pl

from fedgrove.errors import InvalidInput
from fedgrove.tables.columns.marks import Marks

#: Such as -9, 8, 97, 777, 995 and 888.8.
_LIKE_NO_ANSWER = re.compile(r"-\d+|[6-9]|9[5-8]|([6-9])\1+\d?(\.\d+)?")


def without_marked_labels(values: pl.Series, labels: Mapping[Any, str], marks: Marks) -> pl.Series:
    marked = [code for code, label in labels.items() if label.strip().lower() in marks.texts]
    return Marks(list(map(str, marked)), ()).remove(values)


def refuse_labelled_gaps(
    name: str, values: pl.Series, labels: Mapping[Any, str], marks: Marks
) -> None:
    """Refuse a labelled code such as -9 or 999 that is not part of the column's scale."""
    suspects = {
        float(code): label
        for code, label in labels.items()
        if not isinstance(code, str) and _LIKE_NO_ANSWER.fullmatch(f"{code:.15g}")
    }
    if not suspects or not values.dtype.is_numeric():
        return
    distinct = values.unique().drop_nulls().cast(pl.Float64)
    others = distinct.filter(~distinct.is_in(list(suspects))).to_numpy()
    present = distinct.filter(distinct.is_in(list(suspects))).sort()
    if not len(others):
        return
    # A scale may go on without a gap into such numbers, as from 0 to 9 or from -2 to 2.
    is_scale = all(code in labels for code in others[:100])
    low, high = others.min(), others.max()
    for code in present:
        high = max(high, code) if code <= high + 1 else high
    for code in present.reverse():
        low = min(low, code) if is_scale and code >= low - 1 else low
    for code in present:
        number = f"{code:.15g}"
        is_apart = code > high or code < min(low, 0) or (code > 10 and not is_scale)
        if is_apart and number not in marks.kept:
            mark = f"{name}={number}"
            raise InvalidInput(
                f"In the column {name!r}, {number} is labelled {suspects[code]!r} but is "
                f"not declared missing; give `missing={mark!r}`, or `not_missing={mark!r}` if it "
                "is a real value."
            )
