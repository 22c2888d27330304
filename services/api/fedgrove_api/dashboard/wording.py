"""How numbers, times and lists read on a page."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime

from fedgrove_schema.names import visible

#: Past the first, a float's digits are often the noise of rounding. The second tell any two apart.
_NOISE_DIGITS, _FLOAT_DIGITS = 12, 17
_MOST_WHOLE_DIGITS = 21
_UNITS = (("d", 86400), ("h", 3600), ("min", 60), ("s", 1))


def count(number: int, singular: str, plural: str | None = None) -> str:
    return f"{number:,} {singular if number == 1 else plural or singular + 's'}"


def number(value: float, digits: int = 6) -> str:
    """Return a number with at least so many digits, and more if rounding would mislead.

    It keeps every digit before the point, and does not make 0.9999996 look like a whole number.
    """
    if isinstance(value, int) and abs(value) < 10**_MOST_WHOLE_DIGITS:
        return f"{value:,}"
    if not math.isfinite(value):
        return "not finite"
    if 1 <= abs(value) < 1e15:
        digits = max(digits, len(str(int(abs(value)))) + (not float(value).is_integer()))
    text = f"{value:,.{digits}g}"
    while "." not in text and "e" not in text and digits < _NOISE_DIGITS and value % 1:
        text = f"{value:,.{(digits := digits + 1)}g}"
    return text


def numbers(values: Iterable[float], digits: int = 6) -> Callable[[float], str]:
    """Return a function that writes any of these numbers, so that those that differ read so."""
    texts = {value: number(value, digits) for value in set(values) if math.isfinite(value)}
    while len(uses := Counter(texts.values())) < len(texts):
        digits += 1
        for value, text in texts.items():
            if uses[text] > 1 and digits > _FLOAT_DIGITS:
                texts[value] = f"{value:,}"
            elif uses[text] > 1 and float(text.replace(",", "")) != value:
                texts[value] = number(value, digits)
    return lambda value: texts.get(value) or number(value)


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
    "numbers": numbers,
    "size": size,
    "visible": visible,
}
