"""Reads a column's text as durations. A time of day is the duration since midnight."""

import re
from collections.abc import Callable

import polars as pl

from fedgrove.errors import InvalidInput
from fedgrove.tables.columns.notation import Cell, Notation

#: pandas writes "-1 days +23:00:00", Python "1 day, 2:00:00" and a spreadsheet "26:00:00".
_DURATION = (
    r"^(?:(?P<days>-?[0-9]{1,7}) days?,? ?)?(?:(?P<sign>[+-]?)(?P<hours>[0-9]{1,8}):"
    r"(?P<minutes>[0-5][0-9]):(?P<seconds>[0-5][0-9](?:\.[0-9]+)?))?$"
)
_TWO_PARTS = r"^[0-9]{1,8}:[0-5][0-9]$"
_TWELVE_HOURS = r"^[0-9]{1,2}:[0-5][0-9](:[0-5][0-9])? ?[AaPp][Mm]$"
_MICROSECONDS = {"hours": 3600e6, "minutes": 60e6, "seconds": 1e6, "days": 86400e6}


def is_duration(text: str) -> bool:
    return any(re.match(each, text) for each in (_DURATION, _TWO_PARTS, _TWELVE_HOURS))


def read(texts: pl.Series, at: Callable[[int], Cell], notation: Notation) -> pl.Series:
    """Return the texts' durations, with a null for each text that is not one."""
    if len(halves := texts.str.contains(_TWELVE_HOURS).arg_true()):
        whole = texts.gather(halves).str.replace(r"^(\d+:\d+) ?(\D\D)$", "$1:00$2")
        times = whole.str.replace(" ", "").str.to_time("%I:%M:%S%p", strict=False)
        texts = texts.clone().scatter(halves, times.dt.to_string("%T"))
    if len(short := texts.str.contains(_TWO_PARTS).arg_true()):
        whole = texts.gather(short)
        if notation.clock_format == "%H:%M":
            whole = whole + ":00"
        elif notation.clock_format == "%M:%S":
            minutes = whole.str.head(-3).cast(pl.Int64)
            clock = (
                (minutes // 60).cast(pl.String) + ":" + (minutes % 60).cast(pl.String).str.zfill(2)
            )
            whole = clock + whole.str.tail(3)
        else:
            raise InvalidInput(
                f"{at(short[0])} could be hours and minutes, or minutes and seconds; give "
                "`date_format='%H:%M'` or `date_format='%M:%S'`."
            )
        texts = texts.clone().scatter(short, whole)
    parts = texts.str.extract_groups(_DURATION).struct.unnest()
    hours, minutes, seconds, days = (
        (parts[name].cast(pl.Float64) * unit).round().cast(pl.Int64)
        for name, unit in _MICROSECONDS.items()
    )
    time = (hours + minutes + seconds) * (1 - 2 * (parts["sign"] == "-").cast(pl.Int64))
    return (days + time).fill_null(days).fill_null(time).cast(pl.Duration("us"))
