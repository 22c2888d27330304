"""Reads a column's text as dates, with or without a time of day."""

import re
from collections.abc import Callable

import polars as pl

from fedgrove.analytics.times import has_zone
from fedgrove.errors import InvalidInput
from fedgrove.tables.columns.notation import Cell, Notation, Unclear

_DAY_AND_MONTH = r"^(\d\d?)[/-](\d\d?)[/-]\d{4}"
_ORDERS = {"day first": "%d{0}%m{0}%Y", "month first": "%m{0}%d{0}%Y"}
#: The forms whose order is certain. In each, {0} stands for the separator.
_DATES = {
    r"\d{4}([/.-])\d\d?\1\d\d?": "%Y{0}%m{0}%d",
    r"\d\d?(\. ?)\d\d?\1\d{4}": "%d{0}%m{0}%Y",
    r"\d\d?([ /-]?)[A-Za-z]{3,9}\1\d{4}": "%d{0}%B{0}%Y",
    r"[A-Za-z]{3,9} \d\d?(,? )\d{4}": "%B %d{0}%Y",
}
_TIME = re.compile(
    r"(?P<gap>[T:]|,? +)\d\d?:\d\d(?P<seconds>:\d\d(\.\d+)?)?(?P<half> ?[AaPp][Mm])?"
    r"(?P<zone>Z| UTC| ?[+-]\d\d(:?\d\d)?)?$"
)
_SHORT_YEAR = r"\d\d?([/.-])(\d\d?|[A-Za-z]{3})\1\d\d"
#: A column that mixes more forms than this is not one of dates.
_MOST_FORMS = 12


def is_date(text: str, notation: Notation) -> bool:
    if _given(text, notation):
        return True
    day = _TIME.sub("", text)
    return any(re.fullmatch(each, day) for each in (*_DATES, _DAY_AND_MONTH, _SHORT_YEAR))


def read(texts: pl.Series, at: Callable[[int], Cell], notation: Notation) -> pl.Series:
    """Return the texts' dates. The first text that is not one gets a null, as later ones may."""
    values = pl.Series(dtype=pl.Date).clear(len(texts))
    for _ in range(_MOST_FORMS):
        if not len(left := values.is_null().arg_true()):
            break
        first = at(left[0])
        form = _form(first, texts, at, notation)
        if not form or (more := _parse(texts.gather(left), form))[0] is None:
            break
        if values.count() and has_zone(values) != has_zone(more):
            raise mixed_zones(first.column)
        dtype = values.dtype if more.dtype == pl.Date else more.dtype
        values = values.cast(dtype).scatter(left, more.cast(dtype))
    return values


def mixed_zones(column: str) -> InvalidInput:
    return InvalidInput(
        f"Only some times in the column {column!r} have a time zone; give one to all or to none."
    )


def _form(
    cell: Cell, texts: pl.Series, at: Callable[[int], Cell], notation: Notation
) -> str | None:
    if given := _given(cell.text, notation):
        return given
    day, time = _TIME.sub("", cell.text), _time_form(cell.text)
    for pattern, form in _DATES.items():
        if match := re.fullmatch(pattern, day):
            return form.format(match[1]) + time
    if notation.date_formats:
        return None
    if re.fullmatch(_DAY_AND_MONTH, day):
        order = notation.day_order.of(cell.column) or _shown_order(cell, texts, at, notation)
        return _ORDERS[order].format("/" if "/" in day else "-") + time
    if match := re.fullmatch(_SHORT_YEAR, day):
        example = match[1].join(["%d", "%m" if match[2].isdigit() else "%b", "%y"])
        raise InvalidInput(
            f"{cell} is a date with no century; write years in full, or give its form, as in "
            f"`date_format={example!r}`, which takes them to be from 1969 to 2068."
        )
    return None


def _given(text: str, notation: Notation) -> str | None:
    """Return the user's form that fits a text, with its time of day if the form has none."""
    forms = (f if re.search("%[HIRT]", f) else f + _time_form(text) for f in notation.date_formats)
    return next((form for form in forms if _parse(pl.Series([text]), form).count()), None)


def _time_form(text: str) -> str:
    if not (time := _TIME.search(text)):
        return ""
    form = time["gap"] + ("%I:%M" if time["half"] else "%H:%M")
    form += ":%S%.f" if time["seconds"] else ""
    form += re.sub("[A-Za-z]+", "%p", time["half"] or "")
    return form + re.sub(r"\S+", "%#z", time["zone"] or "")


def _shown_order(
    cell: Cell, texts: pl.Series, at: Callable[[int], Cell], notation: Notation
) -> str:
    for group, order in enumerate(_ORDERS, 1):
        days = texts.str.extract(_DAY_AND_MONTH, group).cast(pl.Int8, strict=False)
        if len(telling := (days > 12).arg_true()):
            notation.day_order.show(order, at(telling[0]))
            return order
    first, second = (form.format("/" if "/" in cell.text else "-") for form in _ORDERS.values())
    raise Unclear(
        f"{cell} could begin with its day or its month; give `date_format={first!r}` or "
        f"`date_format={second!r}`."
    )


def _parse(texts: pl.Series, form: str) -> pl.Series:
    try:
        if re.search("%[HIRT]", form):
            if form.endswith(" %#z"):
                texts = texts.str.replace(" UTC", " +00", literal=True)
            values = texts.str.to_datetime(form, time_unit="us", strict=False)
        else:
            values = texts.str.to_date(form, strict=False)
    except pl.exceptions.ComputeError as error:
        raise InvalidInput(f"`date_format` cannot be used: {str(error).splitlines()[0]}") from None
    # The parser lets %Y match the 20 of 01/02/20.
    return values.set(values.dt.year().is_between(2, 99), None)
