"""One page of a list that is already in memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Generic, TypeVar

from fastapi import Query

T = TypeVar("T")
PageNumber = Annotated[int, Query(ge=1)]


@dataclass(frozen=True)
class Slice(Generic[T]):
    rows: Sequence[T]
    number: int
    pages: int
    total: int

    @staticmethod
    def of(rows: Sequence[T], number: int, size: int) -> "Slice[T]":
        pages = max(-(-len(rows) // size), 1)
        number = min(number, pages)
        return Slice(rows[(number - 1) * size : number * size], number, pages, len(rows))
