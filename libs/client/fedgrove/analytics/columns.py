"""Reads NumPy, pandas, Polars and Arrow tables and columns, without importing their libraries."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from itertools import filterfalse
from numbers import Integral, Real
from typing import Any

import numpy as np

from fedgrove.analytics import times
from fedgrove.analytics.times import Kind
from fedgrove.archives import require_positional
from fedgrove.errors import InvalidInput
from fedgrove_schema.layout import Array

_SINGLE_VALUES = (str, bytes, tuple, frozenset, Enum, type(np.ma.masked))
_NUMERAL = re.compile(r"[-+.,\d]*\d")
_FLATTEN = "; give it as one list or array of single values."


def named_columns(table: Any, only: Sequence[str] | None = None) -> dict[str, Any]:
    """Return a table's columns by name: all of them, or `only` these."""
    pairs = [(str(name), column) for name, column in _pairs(table)]
    counts = Counter(name for name, _ in pairs)
    for name in counts if only is None else only:
        if not counts[name]:
            held = ", ".join(map(repr, list(counts)[:30])) or "none"
            raise InvalidInput(f"The table has no column {name!r}; it has {held}.")
        if counts[name] > 1:
            raise InvalidInput(f"The table has more than one column {name!r}; rename them.")
    columns = dict(pairs)
    return columns if only is None else {name: columns[name] for name in only}


def _pairs(table: Any) -> list[tuple[object, Any]]:
    if isinstance(table, np.ndarray):
        if table.dtype.names:
            return [(name, table[name]) for name in table.dtype.names]
        return list(enumerate(table.T)) if table.ndim == 2 else [("values", table)]
    if len(getattr(table, "shape", ())) == 1:  # This is a Series.
        return [(table.name or "values", table)] if hasattr(table, "name") else [("values", table)]
    if hasattr(table, "items"):
        return list(table.items())
    if hasattr(table, "column_names"):
        return list(zip(table.column_names, table.columns, strict=True))
    if hasattr(table, "get_columns"):
        return [(column.name, column) for column in table.get_columns()]
    raise InvalidInput(
        f"A {type(table).__name__} is not a table; give a DataFrame or a dict of columns."
    )


def present(name: str, column: Any) -> tuple[Array, int]:
    """Return a column's values without the missing ones, and how many those are."""
    listed = isinstance(column, list | tuple)
    if listed and any(issubclass(each, np.ma.MaskedArray) for each in set(map(type, column))):
        column = np.ma.concatenate(list(map(np.ma.ravel, column)))
        listed = False
    # A library drops its own nulls first: converting them would turn integers into floats.
    drop = _dropper(column)
    size = int(np.prod(getattr(column, "shape", None) or len(column))) if drop else None
    try:
        values = _as_array(drop()) if drop else np.asarray(column)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InvalidInput(f"The column {name!r} is not an array: {error}") from None
    if drop and values.ndim > 1:  # A struct column's fields would otherwise be pooled together.
        raise InvalidInput(f"The column {name!r} has several values in each row{_FLATTEN}")
    values, kind = values.reshape(-1), values.dtype.kind
    # In a list, a NaN among text would become "nan", and would round the large integers beside it.
    if listed and (kind in "SU" or (kind == "f" and (np.abs(values) >= np.float64(2**53)).any())):
        values = np.array(column, object).reshape(-1)
    size = values.size if size is None else size
    if values.dtype.hasobject:
        for each in set(map(type, values)):
            if issubclass(each, Iterable) and not issubclass(each, _SINGLE_VALUES):
                raise InvalidInput(f"The column {name!r} holds a whole {each.__name__}{_FLATTEN}")
        values = values[np.fromiter(map(_is_present, values), bool, values.size)]
    elif values.dtype.kind in "fmM" and values.size and np.isnan(values.min()):
        values = values[~np.isnan(values)]
    return values, size - values.size


def _as_array(column: Any) -> Array:
    if str(getattr(column, "dtype", "")) in ("Int128", "UInt128"):  # NumPy has no such types.
        return np.array(column.to_list(), object)
    return np.asarray(column, "M8[us]" if times.has_zone(column) else None)


def _dropper(column: Any) -> Callable[[], Any] | None:
    """Return the method of a masked array, or of Polars, Arrow or pandas, that drops nulls."""
    methods = ("compressed", "drop_nulls", "drop_null", "dropna")
    return next((getattr(column, each) for each in methods if hasattr(type(column), each)), None)


def _is_present(value: Any) -> bool:
    # NaN and NaT are unequal to themselves, and comparing pandas' NA gives NA, which is no bool.
    return value is not None and isinstance(same := value == value, bool | np.bool_) and bool(same)


def numbers(name: str, column: Any, advice: str = "") -> tuple[Array, int]:
    """Return a column's finite numbers, and how many values are missing."""
    values, missing = present(name, column)
    return _finite(name, values, advice), missing


def measurements(name: str, column: Any, advice: str = "") -> tuple[Array, int, Kind]:
    """Return what `numbers` does, with dates and durations as microseconds, and their kind."""
    values, missing = present(name, column)
    if not values.size or times.kind_of(values[0]) is Kind.NUMBERS:
        return _finite(name, values, advice), missing, Kind.NUMBERS
    values, kind = times.microseconds(name, values, times.has_zone(column))
    return values, missing, kind


def _finite(name: str, values: Array, advice: str) -> Array:
    if not values.size:
        return np.empty(0)
    if values.dtype.kind in "OUST":
        values = _unboxed(name, values, advice)
    if values.dtype.kind not in "biuf":
        raise InvalidInput(
            f"The column {name!r} holds {values.dtype.name}; convert it to plain numbers{advice}."
        )
    if values.dtype.itemsize > 8:
        values = values.astype(np.float64)
    if values.dtype.kind == "f" and (np.isinf(values.min()) or np.isinf(values.max())):
        raise InvalidInput(
            f"The column {name!r} holds an infinite value; correct it, or mark it as missing."
        )
    return values


def _unboxed(name: str, values: Array, advice: str) -> Array:
    boxed = values.tolist()
    if wrong := list(filterfalse(_is_number, boxed)):
        # One slip turns a whole column into text, so the slip is the one to name.
        value = next((each for each in wrong if not _NUMERAL.fullmatch(str(each))), wrong[0])
        raise InvalidInput(
            f"The column {name!r} holds {repr(value)[:60]}, which is not a number; correct it or "
            f"mark it as missing{advice}."
        )
    try:
        floats = np.array(boxed, np.float64)
    except OverflowError:
        raise InvalidInput(f"The column {name!r} holds a number beyond 1.8e308.") from None
    rounded = 2**53 <= np.abs(floats).max(initial=0) <= 2**64
    if all(isinstance(each, Integral) or (rounded and each == int(each)) for each in boxed):
        for dtype in (np.int64, np.uint64):
            with suppress(OverflowError):
                return np.array(list(map(int, boxed)), dtype)
    return floats


def _is_number(value: object) -> bool:
    return isinstance(value, Real | Decimal | np.bool_) and not isinstance(value, np.timedelta64)


def as_fields(entries: Any) -> dict[Any, Any]:
    """Return what `save_fields` was given with each library's column as a plain array."""
    named = entries if isinstance(entries, Mapping) else named_columns(entries)
    return {name: _field(name, value) for name, value in named.items()}


def _field(name: str, value: Any) -> Any:
    require_positional(name, value)
    is_column = len(getattr(value, "shape", (0,))) == 1 and not isinstance(value, np.ndarray)
    if not (is_column and _dropper(value)):
        return value
    values, missing = present(name, value)
    if missing:
        raise InvalidInput(
            f"The field {name!r} has {missing:,} missing values, which no operation can combine; "
            "fill them, or send the column's statistics with save_analytics."
        )
    if not values.dtype.hasobject:
        return values
    is_text = all(isinstance(each, str) for each in values)
    return values.astype(str) if is_text else _unboxed(name, values, "")
