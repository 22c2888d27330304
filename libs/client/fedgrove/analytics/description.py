"""What `describe` returns."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, fields
from datetime import datetime, timedelta
from decimal import ROUND_CEILING, Context
from importlib import import_module
from typing import Any, Self

from tabulate import tabulate

from fedgrove.analytics.times import Kind, as_iso

_ROUND_UP = Context(prec=2, rounding=ROUND_CEILING)


@dataclass(frozen=True)
class Histogram:
    #: One more than there are counts.
    edges: list[Any]
    counts: list[int]


@dataclass(frozen=True, kw_only=True)
class _Column:
    #: The values and the missing values of the sites that did not withhold the column.
    count: int
    missing: int
    #: How many sites' values are counted, and how many sites had too few to share.
    sites: int
    withheld: int

    def row(self) -> dict[str, Any]:
        raise NotImplementedError

    def __getitem__(self, statistic: str) -> Any:
        """Look a statistic up by its label in the table, such as "mean" or "50%"."""
        return self.row()[statistic]


@dataclass(frozen=True, kw_only=True)
class _Measured[Value, Distance](_Column):
    mean: Value
    min: Value
    max: Value
    percentiles: dict[float, Value] = field(default_factory=dict)
    #: By percentile, the most that it can differ from the true one. 0 means that it is exact.
    errors: dict[float, Distance] = field(default_factory=dict)
    histogram: Histogram | None = None

    def row(self) -> dict[str, Any]:
        return {
            **{name: getattr(self, name) for name in ("count", "missing", "mean", "std", "min")},
            **{_percent(each): value for each, value in self.percentiles.items()},
            **{name: getattr(self, name) for name in ("max", "sites", "withheld")},
        }


@dataclass(frozen=True, kw_only=True)
class Numbers(_Measured[float, float]):
    mean: float = math.nan
    min: float = math.nan
    max: float = math.nan
    std: float = math.nan
    variance: float = math.nan


@dataclass(frozen=True, kw_only=True)
class Times(_Measured[datetime | timedelta, timedelta]):
    """A column of dates or of durations. Times that have a time zone are given in UTC."""

    #: It is None for a single value.
    std: timedelta | None

    @classmethod
    def of(cls, microseconds: Numbers, kind: Kind) -> Self:
        found, histogram = microseconds, microseconds.histogram
        return cls(
            **{each.name: getattr(found, each.name) for each in fields(_Column)},
            mean=kind.value_of(found.mean),
            min=kind.value_of(found.min),
            max=kind.value_of(found.max),
            std=None if math.isnan(found.std) else timedelta(microseconds=found.std),
            percentiles={p: kind.value_of(value) for p, value in found.percentiles.items()},
            errors={p: timedelta(microseconds=math.ceil(e)) for p, e in found.errors.items()},
            histogram=histogram
            and Histogram(list(map(kind.value_of, histogram.edges)), histogram.counts),
        )


@dataclass(frozen=True, kw_only=True)
class Categories(_Column):
    #: The commonest first.
    counts: dict[str, int]
    #: The records of all categories that are not named.
    other: int

    def row(self) -> dict[str, Any]:
        top, freq = next(iter(self.counts.items()), (None, None))
        row = {"count": self.count, "missing": self.missing, "top": top, "freq": freq}
        return row | {"sites": self.sites, "withheld": self.withheld}


class Description(Mapping[str, Any]):
    """The pooled statistics by column: `Numbers`, `Times` or `Categories`. It prints as a table."""

    def __init__(
        self, columns: Mapping[str, Numbers | Times | Categories], sites: int, rounds: int
    ):
        self.times = {name: c for name, c in columns.items() if isinstance(c, Times)}
        self.numbers = {name: c for name, c in columns.items() if isinstance(c, Numbers)}
        self.categories = {name: c for name, c in columns.items() if isinstance(c, Categories)}
        self._columns, self.sites, self.rounds = dict(columns), sites, rounds

    def __getitem__(self, column: str) -> Any:
        return self._columns[column]

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)

    def to_dict(self) -> dict[str, Any]:
        columns = {name: asdict(column) for name, column in self._columns.items()}
        for name in (*self.numbers, *self.times):
            for key in ("percentiles", "errors"):
                columns[name][key] = {_percent(p)[:-1]: v for p, v in columns[name][key].items()}
        for name in self.times:
            columns[name] = json.loads(json.dumps(columns[name], default=as_iso))
        return {"sites": self.sites, "rounds": self.rounds, "columns": columns}

    def to_pandas(self) -> Any:
        """Return a DataFrame laid out like that of pandas' own `describe`."""
        rows = {name: column.row() for name, column in self._columns.items()}
        labels = dict.fromkeys(label for row in rows.values() for label in row)
        return import_module("pandas").DataFrame(rows, index=list(labels))

    def __repr__(self) -> str:
        numeric = [{"column": name} | _cells(column) for name, column in self.numbers.items()]
        blocks = [_table(numeric)] if numeric else []
        blocks += [_time_table(name, column) for name, column in self.times.items()]
        blocks += [_category_table(name, column) for name, column in self.categories.items()]
        sites = f"{self.sites:,} site{'s' * (self.sites != 1)}"
        return "\n\n".join([*blocks, f"Pooled over {sites} in {self.rounds} rounds."])


def _percent(percentile: float) -> str:
    return f"{percentile:.15g}%"


def _cells(column: Numbers) -> dict[str, str]:
    # Enough digits to show the spread of values such as 1e9 ± 0.01.
    ratio = abs(column.mean) / column.std if column.std > 0 else 0
    digits = min(3 + len(str(int(min(ratio, 1e17)))), 17) if ratio >= 1000 else 6

    def text(value: float, digits: int = digits) -> str:
        return (
            "-" if value != value else str(value) if type(value) is int else f"{value:.{digits}g}"
        )

    cells = {label: text(value) for label, value in column.row().items()}
    for percentile, error in column.errors.items():
        if error > 0:
            shown = float(text(column.percentiles[percentile]))
            error += abs(shown - column.percentiles[percentile])
            cells[_percent(percentile)] += f" ±{float(_ROUND_UP.create_decimal(error)):g}"
    return cells | {"std": text(column.std, 6)}


def _time_table(name: str, column: Times) -> str:
    """Return one column's statistics from top to bottom, as dates are too wide for a row."""
    is_coarse = column.std is None or column.std > timedelta(minutes=1)

    def text(value: datetime | timedelta | None) -> str:
        if value is None:
            return "-"
        written = str(value)
        if isinstance(value, timedelta) and value < timedelta(0):
            written = f"-{abs(value)}"
        return (re.sub(r"\.\d+", "", written) if is_coarse else written).removesuffix(" 00:00:00")

    rows = [{"statistic": each, "value": text(column[each])} for each in ("mean", "std", "min")]
    for percentile, value in column.percentiles.items():
        error = column.errors[percentile]
        bound = f" ±{text(error + timedelta(seconds=2 * is_coarse))}" if error else ""
        rows.append({"statistic": _percent(percentile), "value": text(value) + bound})
    rows.append({"statistic": "max", "value": text(column.max)})
    title = f"{printable(name)}: {column.count:,} values, {column.missing:,} missing"
    return f"{title}; sites {column.sites}, withheld {column.withheld}\n{_table(rows)}"


def _category_table(name: str, column: Categories) -> str:
    counts = [*column.counts.items(), ("(not named)", column.other), ("(missing)", column.missing)]
    rows = [
        {"category": category, "count": count}
        for index, (category, count) in enumerate(counts)
        if count or index < len(column.counts)
    ]
    title = f"{printable(name)}: {column.count:,} values; sites {column.sites}"
    return f"{title}, withheld {column.withheld}\n{_table(rows)}".rstrip()


def _table(rows: list[dict[str, Any]]) -> str:
    cells = [{key: printable(str(value)) for key, value in row.items()} for row in rows]
    align = ["left", *["right"] * (len(rows[0]) - 1)] if rows else None
    return tabulate(cells, headers="keys", disable_numparse=True, colalign=align)


def printable(text: str) -> str:
    """Another site chose a category's name, so a terminal must not take it for a command."""
    return text if text.isprintable() else repr(text)[1:-1]
