"""What a site asks of `describe`. All sites must ask the same."""

import json
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from numbers import Integral, Real
from typing import Any

import numpy as np

from fedgrove.analytics.labels import label
from fedgrove.analytics.times import Kind, kind_of, microseconds
from fedgrove.errors import InvalidInput

#: Columns by name or, in a mapping, each with the categories to count or None to find them.
type CategoryColumns = Iterable[str] | Mapping[str, Iterable[Any] | None]
#: A number of equal bins or their edges: for every numeric column or, in a mapping, by column.
type Bins = int | Iterable[Any] | Mapping[str, int | Iterable[Any]]

MAX_PERCENTILES = 1001
#: A histogram's counts travel as one string, and an archive's strings are limited to 64 KiB.
MAX_BINS = 8000


class Edges(list[float]):
    """A histogram's edges. Those of dates and durations are in microseconds."""

    kind = Kind.NUMBERS


class Question:
    def __init__(
        self,
        percentiles: float | Iterable[float] = (25, 50, 75),
        *,
        columns: Iterable[str] | None = None,
        categories: CategoryColumns = (),
        bins: Bins | None = None,
        exact: bool = False,
        min_count: int = 10,
        ddof: int = 1,
    ) -> None:
        self.percentiles = _percentiles(percentiles)
        self.categories: dict[str, list[str] | None] = dict.fromkeys(_names(categories))
        for name, given in categories.items() if isinstance(categories, Mapping) else ():
            if given is not None:
                self.categories[str(name)] = sorted(set(map(label, _several(given))))
        #: None stands for every column of the table.
        self.columns = None if columns is None else _names([*_names(columns), *self.categories])
        self._bins: int | Edges | dict[str, int | Edges] | None = None
        if isinstance(bins, Mapping):
            self._bins = {str(name): _bins(each) for name, each in bins.items()}
        elif bins is not None:
            self._bins = _bins(bins)
        if not isinstance(exact, bool | np.bool_):
            raise InvalidInput(f"`exact` must be True or False, not {exact!r}.")
        self.exact = bool(exact)
        self.min_count = max(_whole("min_count", min_count, 0), 1)
        self.ddof = _whole("ddof", ddof, 0)

    @property
    def fewest_in_bin(self) -> int:
        return 1 if self.exact else self.min_count

    def bins(self, column: str) -> int | Edges | None:
        return self._bins.get(column) if isinstance(self._bins, dict) else self._bins

    def check_against(self, columns: Sequence[str]) -> None:
        if not columns:
            raise InvalidInput("There is nothing to describe; give at least one column.")
        for name in self.categories:
            if name not in columns:
                raise InvalidInput(f"`categories` names {name!r}, which is not in the table.")
        for name in self._bins if isinstance(self._bins, dict) else ():
            if name not in columns or name in self.categories:
                raise InvalidInput(f"`bins` names {name!r}, which is not a numeric column.")

    def agreed_arguments(self) -> dict[str, str]:
        """Return the arguments on which the rounds depend, each as text."""
        arguments = {
            "percentiles": self.percentiles,
            "categories": self.categories,
            "bins": self._bins,
            "exact": self.exact,
            "min_count": self.min_count,
        }
        return {
            name: json.dumps(value, sort_keys=True, ensure_ascii=False)
            for name, value in arguments.items()
        }


def _several(given: Any) -> list[Any]:
    return [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)


def _names(given: Iterable[object]) -> list[str]:
    return list(dict.fromkeys(map(str, _several(given))))


def _whole(argument: str, value: object, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InvalidInput(f"`{argument}` must be a whole number from {least} up, not {value!r}.")
    return int(value)


def _percentiles(given: float | Iterable[float]) -> list[float]:
    wanted = _several(given)
    for each in wanted:
        if not isinstance(each, Real) or not 0 <= float(each) <= 100:
            raise InvalidInput(f"A percentile must be a number from 0 to 100, not {each!r}.")
    if len(wanted) > MAX_PERCENTILES:
        raise InvalidInput(f"Ask for at most {MAX_PERCENTILES:,} percentiles at a time.")
    if any(0 < each < 1 for each in wanted) and max(wanted) <= 1:
        raise InvalidInput(
            "Percentiles are out of 100, as in np.percentile, so the median is 50 and not 0.5; "
            "multiply them by 100 or, if you mean ones so near the minimum, ask for 100 as well."
        )
    return sorted({float(each) + 0.0 for each in wanted})


def _bins(given: Any) -> int | Edges:
    if not isinstance(given, Iterable):
        bins: int | Edges = _whole("bins", given, 1)
    else:
        edges, kind = list(given), Kind.NUMBERS
        if edges and kind_of(edges[0]) is not kind:
            moments, kind = microseconds("bins", np.array(edges, object))
            edges = moments.tolist()
        finite = all(isinstance(edge, Real) and np.isfinite(float(edge)) for edge in edges)
        if not finite or len(edges) < 2 or any(a >= b for a, b in pairwise(edges)):
            raise InvalidInput("The edges in `bins` must be two or more finite, rising numbers.")
        bins = Edges(float(edge) + 0.0 for edge in edges)
        bins.kind = kind
    if (bins if isinstance(bins, int) else len(bins) - 1) > MAX_BINS:
        raise InvalidInput(f"A histogram can have at most {MAX_BINS:,} bins.")
    return bins
