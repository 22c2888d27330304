"""What the user has said about how a file is written."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any

from fedgrove.errors import InvalidInput


@dataclass(frozen=True, kw_only=True)
class Options:
    #: The columns that the header must have, and those of them that hold numbers or dates.
    sought: Sequence[str]
    measured: Sequence[str]
    names: Sequence[str]
    sheet: str | None
    separator: str | None
    decimal: str | None
    date_formats: Sequence[str]
    encoding: str | None
    skip_rows: frozenset[int]
    keep_rows: frozenset[int]
    labels: bool
    catalog: Path | None

    def __post_init__(self) -> None:
        if self.decimal not in (None, "point", "comma"):
            raise InvalidInput(f"`decimal` must be 'point' or 'comma', not {self.decimal!r}.")
        separator = self.separator
        if separator is not None and (len(separator.encode()) != 1 or separator in '"\r\n'):
            raise InvalidInput(f"`separator` must be one character such as ';', not {separator!r}.")
        for each in self.date_formats:
            if "%" not in each:
                raise InvalidInput(f"`date_format` is written as in '%d/%m/%Y', not as {each!r}.")
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise InvalidInput(
                f"`encoding` must be a name such as 'cp1250', not {self.encoding!r}."
            ) from None


def listed(given: Any) -> list[str]:
    """Return one value, or several, as a list. A mapping's values become `key=value`."""
    if isinstance(given, Mapping):
        return [f"{key}={each}" for key, values in given.items() for each in listed(values)]
    if given is None:
        return []
    several = isinstance(given, Iterable) and not isinstance(given, str)
    return [str(each) for each in (given if several else [given])]


def row_numbers(argument: str, given: int | Iterable[int]) -> frozenset[int]:
    numbers = list(given) if isinstance(given, Iterable) else [given]
    for each in numbers:
        if not isinstance(each, Integral) or int(each) < 1:
            raise InvalidInput(f"`{argument}` takes the numbers of rows, from 1 up, not {each!r}.")
    return frozenset(map(int, numbers))
