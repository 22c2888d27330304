"""Names categories so that sites agree, in whatever type each of them stores a column."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

import numpy as np

from fedgrove.analytics.columns import present
from fedgrove.analytics.times import has_zone

TRUTHS = {"true": "1", "false": "0"}
_INSTANT = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.]*(Z|[+-][\d:]+)?", re.ASCII)
_NUMERAL = re.compile(r"[+-]?\d{1,30}([.,]\d{1,30})?", re.ASCII)


def label(value: object) -> str:
    """Return a category's name. Text keeps its spelling, since 250 and 250.0 may be two codes.

    The values 1, 1.0 and True share the name "1", as a date and its midnight share one, and as an
    instant does in every time zone and in every form of ISO 8601.
    """
    if isinstance(value, np.datetime64 | np.timedelta64):
        value = value.astype(f"{value.dtype.kind}8[us]").item()
    if isinstance(value, datetime):
        return str(value.astimezone(UTC) if value.tzinfo else value).removesuffix(" 00:00:00")
    if isinstance(value, timedelta):
        return str(timedelta(value.days, value.seconds, value.microseconds))
    if isinstance(value, Decimal) and value.is_finite():
        value = int(value) if value == int(value) else float(value)
    if isinstance(value, bool | np.bool_ | float | np.floating) and float(value).is_integer():
        return str(int(value))
    encoded = value if isinstance(value, bytes) else str(value).encode(errors="replace")
    text = unicodedata.normalize("NFC", encoded.decode(errors="backslashreplace")).rstrip("\0")
    text = " ".join(text.split())
    if _INSTANT.fullmatch(text):
        with suppress(ValueError, OverflowError):
            return label(datetime.fromisoformat(text))
    return TRUTHS.get(text.lower(), text)


def label_counts(name: str, column: Any) -> tuple[Counter[str], int]:
    """Return how often each category occurs, and how many values are missing or blank."""
    counts: Counter[str] = Counter()
    if (tallied := _tallied_by_library(column)) is not None:
        for value, count in tallied:
            counts[label(value)] += count
        missing = len(column) - counts.total()
    else:
        values, missing = present(name, column)
        if values.dtype.hasobject:
            counts.update(map(label, values))
        else:
            is_zoned = has_zone(column)
            for value, size in zip(*np.unique(values, return_counts=True), strict=True):
                zoned = is_zoned and value.item().replace(tzinfo=UTC)
                counts[label(zoned or value)] += int(size)
    return counts, missing + counts.pop("", 0)


def _tallied_by_library(column: Any) -> Iterable[tuple[object, int]] | None:
    """Polars and pandas count text without making a Python object of every cell."""
    dtype = str(getattr(column, "dtype", ""))
    if dtype.startswith(("String", "Categorical", "Enum")) and hasattr(column, "drop_nulls"):
        rows: list[tuple[object, int]] = column.rename("").value_counts().drop_nulls().rows()
        return rows
    if dtype in ("str", "string", "category") and hasattr(column, "value_counts"):
        return [(value, int(count)) for value, count in column.value_counts().items() if count]
    return None


def alike_but_for_spelling(names: Iterable[str]) -> tuple[str, str] | None:
    """Return two names that may be one: in another letter case, or the same number or time."""
    seen: dict[object, str] = {}
    for name in names:
        meaning: object = name.removesuffix("+00:00").removesuffix(" 00:00:00").casefold()
        if _NUMERAL.fullmatch(name):
            meaning = Decimal(name.replace(",", "."))
        if (first := seen.setdefault(meaning, name)) != name:
            return first, name
    return None
