"""A site's own records: what it holds of each column, and how many values lie in given bins."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fedgrove.analytics.columns import measurements, named_columns
from fedgrove.analytics.labels import label_counts
from fedgrove.analytics.moments import Moments
from fedgrove.analytics.question import Question
from fedgrove.analytics.scales import decimal_places
from fedgrove.analytics.times import STEPS, Kind, coarsest_step
from fedgrove.errors import InvalidInput
from fedgrove_schema.layout import Array

MAX_CATEGORIES, MAX_LABEL_BYTES = 100_000, 255

_BLOCK = 2**20
_ADVICE = "; if it is a category, name it in `categories`, or leave it out with `columns`"


@dataclass
class HeldNumbers:
    missing: int = 0
    moments: Moments = field(default_factory=Moments)
    low: float = math.inf
    high: float = -math.inf
    places: int = 0
    single_precision: bool = True
    kind: Kind = Kind.NUMBERS
    #: Dates and durations are all multiples of so many microseconds.
    step: int = max(STEPS.values())

    @property
    def count(self) -> int:
        return self.moments.count

    def add(self, ordered: Array) -> None:
        self.moments.add(ordered)
        self.low, self.high = min(self.low, ordered[0].item()), max(self.high, ordered[-1].item())
        self.places = decimal_places(ordered, self.places)
        self.single_precision &= ordered.dtype == np.float32
        if self.kind is not Kind.NUMBERS:
            self.step = coarsest_step(ordered, self.step)


@dataclass
class HeldCategories:
    missing: int = 0
    counts: Counter[str] = field(default_factory=Counter)

    @property
    def count(self) -> int:
        return self.counts.total()


class Records:
    """A table is sorted once and kept. A function's chunks are read again for each count."""

    def __init__(self, table: Any, question: Question) -> None:
        if isinstance(table, Iterator):
            raise InvalidInput(
                "The chunks are read once per round, and an iterator only lasts for one; give a "
                "function that returns a new one, such as `lambda: pd.read_csv(..., chunksize=n)`."
            )
        self._chunks: Callable[[], Iterable[Any]] | None = table if callable(table) else None
        self._question = question
        self._kept: list[tuple[str, Array]] = []
        self._checksums: Counter[str] = Counter()
        self.numbers: dict[str, HeldNumbers] = {}
        self.categories = {name: HeldCategories() for name in question.categories}
        self.columns: list[str] = []
        if question.columns is not None:
            self._choose(question.columns)
        for chunk in self._chunks() if self._chunks else [table]:
            self._survey(named_columns(chunk, question.columns))
        if not self.columns:
            raise InvalidInput("The function yielded no chunk; name the columns with `columns`.")

    def _choose(self, columns: Sequence[str]) -> None:
        self._question.check_against(columns)
        self.columns = list(columns)
        self.numbers = {name: HeldNumbers() for name in columns if name not in self.categories}

    def _survey(self, chunk: Mapping[str, Any]) -> None:
        if not self.columns:
            self._choose(list(chunk))
        if odd := chunk.keys() ^ self.columns:
            raise InvalidInput(f"Only some of the chunks have the column {min(odd)!r}.")
        for name, held in self.numbers.items():
            values, missing, kind = measurements(name, chunk[name], _ADVICE)
            if values.size and held.count and kind is not held.kind:
                raise InvalidInput(
                    f"The column {name!r} holds {held.kind.value} in one chunk and {kind.value} in "
                    "another; give it one type."
                )
            held.kind = kind if values.size else held.kind
            held.missing += missing
            for block in _ordered_blocks(values):
                held.add(block)
                if self._chunks:
                    self._checksums[name] += _checksum(block)
                else:
                    self._kept.append((name, block))
        for name, tally in self.categories.items():
            counts, missing = label_counts(name, chunk[name])
            tally.missing += missing
            tally.counts.update(counts)
            longest = max((len(each.encode()) for each in counts), default=0)
            if len(tally.counts) > MAX_CATEGORIES or longest > MAX_LABEL_BYTES:
                raise InvalidInput(
                    f"The column {name!r} looks like free text or identifiers: a category column "
                    f"has at most {MAX_CATEGORIES:,} values, of {MAX_LABEL_BYTES} bytes each."
                )

    def count_up_to(self, wanted: Sequence[tuple[str, Array]]) -> list[Array]:
        """For each column and rising edges, return how many values are at or below each edge."""
        totals = [np.zeros(len(edges), np.int64) for _, edges in wanted]
        by_column: dict[str, list[tuple[Array, Array]]] = {}
        for (name, edges), total in zip(wanted, totals, strict=True):
            by_column.setdefault(name, []).append((edges, total))
        for name, block in self._read_again(list(by_column)) if self._chunks else self._kept:
            for edges, total in by_column.get(name, ()):
                total += block.astype(edges.dtype, copy=False).searchsorted(edges, "right")
        return totals

    def _read_again(self, names: list[str]) -> Iterator[tuple[str, Array]]:
        assert self._chunks
        counts: Counter[str] = Counter()
        checksums: Counter[str] = Counter()
        for chunk in self._chunks() if names else ():
            for name, column in named_columns(chunk, names).items():
                for block in _ordered_blocks(measurements(name, column)[0]):
                    counts[name] += len(block)
                    checksums[name] += _checksum(block)
                    yield name, block
        for name in names:
            same = (checksums[name] - self._checksums[name]) % 2**64 == 0
            if not same or counts[name] != self.numbers[name].count:
                raise InvalidInput(
                    f"The column {name!r} changed between two readings; the function must yield "
                    "the same records every time that it is called."
                )


def _ordered_blocks(values: Array) -> Iterator[Array]:
    # Narrower types are widened, because NumPy sorts them more slowly.
    kind = values.dtype.kind
    dtype = f"{kind}{values.itemsize}" if values.itemsize >= 4 else "f4" if kind == "f" else "i4"
    for start in range(0, len(values), _BLOCK):
        block = values[start : start + _BLOCK].astype(dtype)
        block.sort()
        yield block


def _checksum(block: Array) -> int:
    """Return a sum that depends neither on the order of the records nor on how they are cut up."""
    bits = np.add(block, 0.0, dtype=np.float64).view(np.uint64)  # Adding 0 turns -0 into 0.
    bits ^= bits >> 31
    return int(bits.sum())
