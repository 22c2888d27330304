"""How numbers, times and lists read on a page."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime

_UNITS = (("d", 86400), ("h", 3600), ("min", 60), ("s", 1))


def count(number: int, singular: str, plural: str | None = None) -> str:
    return f"{number:,} {singular if number == 1 else plural or singular + 's'}"


def number(value: float) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    return "not known" if math.isnan(value) else f"{value:,.6g}"


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.3g} ms" if seconds else "0 s"
    if seconds < 59.95:
        return f"{round(seconds, 1):g} s"
    left = round(seconds)
    parts: list[str] = []
    for unit, size in _UNITS:
        whole, left = divmod(left, size)
        if whole or parts:
            parts.append(f"{whole:,} {unit}" if whole else "")
    return " ".join(parts[:2]).strip()


def unit_for(seconds: float) -> tuple[str, float]:
    """Return the largest unit that fits, and its size in seconds."""
    return next((each for each in _UNITS if seconds >= each[1]), ("ms", 0.001))


def ago(moment: datetime) -> str:
    seconds = (datetime.now(UTC) - moment).total_seconds()
    if seconds < 60:
        return "just now"
    unit, size = unit_for(seconds)
    return f"{seconds // size:,.0f} {unit} ago"


def size(byte_count: float) -> str:
    power = min(int(math.log10(max(byte_count, 1)) // 3), 4)
    return f"{round(byte_count / 1000**power, 1):g} {['B', 'kB', 'MB', 'GB', 'TB'][power]}"


def listing(names: Sequence[str], most: int = 6) -> str:
    if len(names) <= most + 1:
        return ", ".join(names)
    return f"{', '.join(names[:most])} and {len(names) - most:,} more"


#: The names by which templates call these.
FILTERS = {
    "ago": ago,
    "counted": count,
    "duration": duration,
    "listing": listing,
    "number": number,
    "size": size,
}
