"""Dates and durations, which are described as whole numbers of microseconds."""

from datetime import UTC, date, datetime, time, timedelta
from enum import Enum
from typing import Any

import numpy as np

from fedgrove.errors import InvalidInput
from fedgrove_schema.layout import Array

#: A column's values are multiples of one of these. A coarser step takes fewer rounds.
STEPS = {"day": 86_400_000_000, "minute": 60_000_000, "second": 1_000_000, "microsecond": 1}

_EPOCH, _MICROSECOND = datetime(1970, 1, 1), timedelta(microseconds=1)
_FIRST, _LAST = ((end - _EPOCH) // _MICROSECOND for end in (datetime.min, datetime.max))


class Kind(Enum):
    NUMBERS = "numbers"
    DATES = "dates"
    ZONED = "times with a time zone"
    DURATIONS = "durations"

    def value_of(self, microseconds: float) -> datetime | timedelta:
        if self is Kind.DURATIONS:
            return timedelta(microseconds=round(microseconds))
        moment = _EPOCH + timedelta(microseconds=min(max(round(microseconds), _FIRST), _LAST))
        return moment.replace(tzinfo=UTC) if self is Kind.ZONED else moment

    def readable(self, value: float) -> object:
        return value if self is Kind.NUMBERS else str(self.value_of(value))


def kind_of(value: object) -> Kind:
    if isinstance(value, timedelta | np.timedelta64 | time):
        return Kind.DURATIONS
    if isinstance(value, date | np.datetime64):
        return Kind.ZONED if getattr(value, "tzinfo", None) else Kind.DATES
    return Kind.NUMBERS


def has_zone(column: Any) -> bool:
    """Return whether a pandas, Polars or Arrow column has a time zone, which NumPy would drop."""
    dtype = getattr(column, "dtype", None) or getattr(column, "type", None)
    dtype = getattr(dtype, "pyarrow_dtype", dtype)
    return any(getattr(dtype, each, None) for each in ("tz", "time_zone"))


def microseconds(name: str, values: Array, is_zoned: bool = False) -> tuple[Array, Kind]:
    """Return dates or durations, none of them missing, as int64. A zoned time is taken in UTC."""
    kind = Kind.ZONED if is_zoned else kind_of(values[0])
    dtype = "m8[us]" if kind is Kind.DURATIONS else "M8[us]"
    if values.dtype.hasobject:
        for value in values:
            if kind_of(value) is not kind:
                raise InvalidInput(
                    f"The column {name!r} holds {repr(value)[:60]} among {kind.value}; correct it "
                    "or mark it as missing."
                )
        values = np.array(list(map(_plain, values)), dtype)
    elif kind is Kind.DURATIONS and np.datetime_data(values.dtype)[0] in ("Y", "M", "generic"):
        raise InvalidInput(f"The durations in {name!r} have no fixed unit; give them in days.")
    # The ends are checked in seconds, where they cannot overflow.
    ends = np.array([values.min(), values.max()]).astype(dtype.replace("us", "s"))
    low, high = (seconds * 10**6 for seconds in ends.view(np.int64).tolist())
    if low < (-_LAST if kind is Kind.DURATIONS else _FIRST) or high > _LAST:
        raise InvalidInput(
            f"The column {name!r} holds a date outside the years 1 to 9999, or a duration of over "
            "8,000 years; correct it or mark it as missing."
        )
    return values.astype(dtype, copy=False).view(np.int64), kind


def coarsest_step(values: Array, at_most: int) -> int:
    steps = (step for step in STEPS.values() if step <= at_most)
    return next(step for step in steps if not ((values[:64] % step).any() or (values % step).any()))


def _plain(value: Any) -> Any:
    if isinstance(value, time):
        return datetime.combine(_EPOCH, value, None) - _EPOCH
    return value.astimezone(UTC).replace(tzinfo=None) if getattr(value, "tzinfo", None) else value


def as_iso(value: datetime | timedelta) -> str:
    """Return a time or a duration in the form of ISO 8601."""
    if isinstance(value, datetime):
        return value.isoformat()
    size = abs(value)
    seconds = f"{size.seconds % 60}.{size.microseconds:06}".rstrip("0").rstrip(".")
    clock = f"{size.seconds // 3600}H{size.seconds // 60 % 60}M{seconds}S"
    return f"{'-' * (value < size)}P{size.days}DT{clock}"
