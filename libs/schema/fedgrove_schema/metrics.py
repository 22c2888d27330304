"""Finds the metrics in a leaf's report, and names them."""

import math
import re
import sys
import zlib
from collections import Counter
from collections.abc import Iterator

from fedgrove_schema.names import visible

#: A longer name is cut, and ends in a checksum that tells it from others.
_MOST_CHARACTERS = 300
#: JSON has no NaN or infinity. The server stores them as null, and some encoders write these.
_NOT_FINITE = (None, "NaN", "Infinity", "-Infinity")


def numbers_in(report: object) -> Iterator[tuple[str, float]]:
    """Yield a report's numbers under names such as `val.recall[2]`, with those in lists last.

    A value that is not finite, or that no float can hold, is yielded as NaN.
    """
    lists: list[tuple[str, list[object]]] = []
    uses: dict[str, int] = Counter()

    def walk(name: str, value: object) -> Iterator[tuple[str, float]]:
        if isinstance(value, dict):
            for key, each in value.items():
                yield from walk(_short(f"{name}.{visible(key)}" if name else visible(key)), each)
        elif isinstance(value, list):
            lists.append((name or "value", value))
        elif (number := _number(value)) is not None:
            name = name or "value"
            uses[name] += 1  # {"a.b": 1, "a": {"b": 2}} has two metrics.
            yield (name if uses[name] == 1 else f"{name} #{uses[name]}"), number

    yield from walk("", report)
    for name, items in lists:  # A nested list is appended meanwhile.
        for index, item in enumerate(items):
            yield from walk(_short(f"{name}[{index}]"), item)


def in_natural_order(name: str) -> list[str]:
    """Return a sort key under which `f1[2]` comes before `f1[10]`."""
    parts = re.split("([0-9]+)", name)
    parts[1::2] = [digits.zfill(20) for digits in parts[1::2]]
    return parts


def _number(value: object) -> float | None:
    if type(value) is float or type(value) is int:
        return value if abs(value) <= sys.float_info.max else math.nan
    return math.nan if value in _NOT_FINITE else None


def _short(name: str) -> str:
    if len(name) <= _MOST_CHARACTERS:
        return name
    return f"{name[: _MOST_CHARACTERS - 30]}…{zlib.crc32(name.encode()):08x}"
