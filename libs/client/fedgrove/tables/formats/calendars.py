"""Stata, SPSS and SAS store a date as a number, and only its display format says that it is one."""

import re
from datetime import datetime

import polars as pl

from fedgrove.errors import InvalidInput

_EPOCHS = {
    "Stata": datetime(1960, 1, 1),
    "SAS": datetime(1960, 1, 1),
    "SPSS": datetime(1582, 10, 14),
}
_SECOND, _DAY = 10**6, 86400 * 10**6
#: By program and format: what the number is, and its unit in microseconds. The first match counts.
_FORMATS: dict[str, list[tuple[str, pl.DataType, int]]] = {
    "Stata": [(r"%-?t?d.*", pl.Date(), _DAY), (r"%-?t[cC].*", pl.Datetime(), _SECOND // 1000)],
    "SPSS": [
        (r"[AEJS]?DATE\d*|(QYR|MOYR|WKYR)\d*", pl.Date(), _SECOND),
        (r"(DATETIME|YMDHMS)[\d.]*", pl.Datetime(), _SECOND),
        (r"[DM]?TIME[\d.]*", pl.Duration(), _SECOND),
    ],
    "SAS": [
        (
            r"(DATETIME|DATEAMPM|MDYAMPM|DT(DATE|MONYY|WKDATX|YEAR|YYQC)|NLDATM\w*|EURDFDT"
            r"|(B|E|IS)8601D[NTXZ])[\d.]*",
            pl.Datetime(),
            _SECOND,
        ),
        (r"(TIME|TIMEAMPM|TOD|HHMM|HOUR|MMSS|(B|E|IS)8601T[MXZ])[\d.]*", pl.Duration(), _SECOND),
        (
            r"(DATE|DAY|DOWNAME|JULDAY|JULIAN|MONNAME|MONTH|MONYY|QTRR?|WEEKDAT[EX]|WEEKDAY|YEAR"
            r"|WORDDAT[EX]|YYMON|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|NLDATE\w*"
            r"|EURDF[A-Z]+|(B|E|IS)8601DA)[\d.]*",
            pl.Date(),
            _DAY,
        ),
    ],
}
#: Stata also counts half-years, quarters, months and weeks.
_PER_YEAR = {"h": 2, "q": 4, "m": 12, "w": 52}


def as_displayed(values: pl.Series, program: str, form: str) -> pl.Series:
    """Return a column as dates, times or durations if its format shows it so."""
    if not values.dtype.is_numeric():
        return values
    if program == "Stata" and (period := re.match(r"%-?t([hqmw])", form)):
        return _starts(values, _PER_YEAR[period[1]])
    for pattern, dtype, unit in _FORMATS[program]:
        if re.fullmatch(pattern, form):
            return _times(values, _EPOCHS[program], dtype, unit)
    return values


def _times(values: pl.Series, epoch: datetime, dtype: pl.DataType, unit: int) -> pl.Series:
    numbers = values.cast(pl.Float64).fill_nan(None)
    if (numbers.abs() * unit > 8e18).any():
        raise InvalidInput(f"The column {values.name!r} has a date format, and holds no dates.")
    whole = numbers.floor()
    elapsed = whole.cast(pl.Int64) * unit + ((numbers - whole) * unit).round().cast(pl.Int64)
    durations = elapsed.cast(pl.Duration("us"))
    return durations if dtype == pl.Duration else (durations + epoch).cast(dtype)


def _starts(values: pl.Series, per_year: int) -> pl.Series:
    periods = pl.lit(values).cast(pl.Int64, strict=False)
    year, part = 1960 + periods // per_year, periods % per_year
    if per_year == 52:
        start = pl.date(year, 1, 1) + pl.duration(weeks=part)
    else:
        start = pl.date(year, part * (12 // per_year) + 1, 1)
    return pl.select(start.alias(values.name)).to_series()
