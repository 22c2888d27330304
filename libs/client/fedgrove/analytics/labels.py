"""Names categories so that sites agree, in whatever type each of them stores a column."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from decimal import Decimal
from typing import Any

import numpy as np

from fedgrove.analytics.columns import present

TRUTHS = {"true": 1, "false": 0}
_WHOLE_FLOAT = re.compile(r"-?[0-9]{1,26}\.0")


def label(value: object) -> str:
    """Return a category's name. 1, 1.0, True and "1" share one, as do a date and its midnight."""
    if isinstance(value, np.datetime64):
        value = value.astype("M8[us]").item()
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, Decimal) and value.is_finite():
        value = int(value) if value == int(value) else float(value)
    if isinstance(value, bool | np.bool_ | float | np.floating) and float(value).is_integer():
        return str(int(value))
    encoded = value if isinstance(value, bytes) else str(value).encode(errors="replace")
    text = unicodedata.normalize("NFC", encoded.decode(errors="backslashreplace")).rstrip("\0")
    text = " ".join(text.split())
    return str(int(text[:-2]) if _WHOLE_FLOAT.fullmatch(text) else TRUTHS.get(text.lower(), text))


def label_counts(name: str, column: Any) -> tuple[Counter[str], int]:
    """Return how often each category occurs, and how many values are missing or blank."""
    values, missing = present(name, column)
    counts: Counter[str] = Counter()
    if values.dtype.hasobject:
        counts.update(map(label, values))
    else:
        for value, count in zip(*np.unique(values, return_counts=True), strict=True):
            counts[label(value)] += int(count)
    return counts, missing + counts.pop("", 0)


def alike_but_for_case(names: Iterable[str]) -> tuple[str, str] | None:
    seen: dict[str, str] = {}
    for name in names:
        if (first := seen.setdefault(name.casefold(), name)) != name:
            return first, name
    return None
