"""One page of a list: by its number if the list is in memory, and otherwise by a cursor."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Self

from fastapi import Query

PageNumber = Annotated[int, Query(ge=1)]


@dataclass(frozen=True)
class ListPage[T]:
    rows: Sequence[T]
    number: int
    pages: int
    total: int

    @classmethod
    def of(cls, rows: Sequence[T], number: int, size: int) -> Self:
        pages = max(-(-len(rows) // size), 1)
        number = min(number, pages)
        return cls(rows[(number - 1) * size : number * size], number, pages, len(rows))


def older(found: Sequence[Any], size: int) -> object:
    """Return the cursor of the next page, if `found` holds more rows than one page."""
    return found[size - 1].id if found[size:] else None
