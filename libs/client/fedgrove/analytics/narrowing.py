"""Finds pooled percentiles by cutting up the bins that hold their ranks, round after round."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from fedgrove.analytics.scales import Floats, Scale
from fedgrove_schema.layout import Array

# Twelve bits of a key per round: three rounds for float32, and six for float64.
_EXACT_PIECES, _FEWEST_EXACT_PIECES = 4096, 16
_SAFE_PIECES, _SAFE_ROUNDS = 32, 16
#: After these, floats are cut by key, which copes with tails that span many powers of ten.
_EVEN_ROUNDS = 4
#: In multiples of the fewest records: the least that is cut, and what each piece is meant to get.
#: Records are not spread evenly, and a thin piece only shows once it has been counted.
_LEAST_TO_CUT, _AIM_PER_PIECE = 3, 4


class Estimate(NamedTuple):
    value: float
    #: The true value is no farther away than this.
    error: float


class Narrowing:
    """Bin `i` holds the keys above `tops[i - 1]` up to `tops[i]`, and the ranks from `below[i]`."""

    def __init__(
        self,
        scale: Scale,
        ends: tuple[float, float],
        count: int,
        percentiles: Sequence[float],
        fewest: int | None,
        bins_per_round: int,
    ) -> None:
        """No bin of under `fewest` records is cut or reported. With None, all are."""
        self._scale, self._count, self._fewest = scale, count, fewest
        self._bins_per_round = bins_per_round
        self._first, last = map(scale.key, ends)
        self._tops, self._below = np.array([last]), np.array([0, count])
        self._ranks = {rank for each in percentiles for rank in self._neighbours(each)[0]}
        self._ranks -= {0, count - 1}  # The minimum and the maximum are known.
        self._cuts, self._rounds = np.empty(0, np.int64), 0
        self._bulk: tuple[int, int] | None = None

    def begin_within(self, low: float, high: float) -> None:
        """Make the first cuts between these values, so that the thin tails are left whole."""
        self._bulk = self._scale.key(low), self._scale.key(high)

    def next_edges(self) -> Array:
        """Return the values at which to count next. There are none once the work is done."""
        if self._fewest and self._rounds == _SAFE_ROUNDS:
            return np.empty(0)
        bins = sorted({i for rank in self._ranks for i in self._bracket(rank) if self._open(i)})
        cuts = [self._cut(index, self._pieces(index, len(bins))) for index in bins]
        self._cuts = np.concatenate([np.empty(0, np.int64), *cuts])
        return self._scale.values(self._cuts)

    def learn(self, counts: Array) -> None:
        """Take the pooled counts of the bins between the last edges."""
        places = self._tops.searchsorted(self._cuts)
        self._tops = np.insert(self._tops, places, self._cuts)
        self._below = np.insert(self._below, places + 1, counts.cumsum())
        self._rounds += 1
        if not self._fewest:  # Only the bins that hold a rank matter, among very many.
            held = [self._holder(rank) for rank in self._ranks]
            keep = np.unique([*held, *(max(i - 1, 0) for i in held), len(self._tops) - 1])
            self._tops, self._below = self._tops[keep], np.append(0, self._below[keep + 1])

    def estimate(self, percentile: float, single_precision: bool) -> Estimate:
        """Interpolate between two ranks, as `np.percentile` does by default."""
        ranks, share = self._neighbours(percentile)
        first, second = self._locate(ranks[0]), self._locate(ranks[-1])
        if first[0] == first[2] and second[0] == second[2]:
            return Estimate(_as_numpy(first[0], second[0], share, single_precision), 0.0)
        low, value, high = (
            Fraction(a) + (Fraction(b) - Fraction(a)) * Fraction(share)
            for a, b in zip(first, second, strict=True)
        )
        rounding = 2 * math.ulp(max(abs(first[0]), abs(second[2])))
        # Halved first, as the distance between two floats need not fit in one.
        return Estimate(float(value), 2 * float(max(value - low, high - value) / 2) + rounding)

    def _neighbours(self, percentile: float) -> tuple[list[int], float]:
        share, rank = math.modf((self._count - 1) * (percentile / 100))
        return [int(rank), int(rank) + 1] if share else [int(rank)], share

    def _locate(self, rank: int) -> tuple[float, float, float]:
        """Return the least, the likely and the greatest value of the record of this rank."""
        if rank not in self._ranks:
            end = self._value(int(self._tops[-1]) if rank else self._first)
            return end, end, end
        index, bracket = self._holder(rank), self._bracket(rank)
        floor, top = map(self._value, self._keys(index))
        share = Fraction(2 * (rank - int(self._below[index])) + 1, 2 * self._size(index))
        likely = float(Fraction(floor) + (Fraction(top) - Fraction(floor)) * share)
        least, greatest = self._keys(bracket[0])[0], self._keys(bracket[-1])[1]
        return self._value(least), likely, self._value(greatest)

    def _holder(self, rank: int) -> int:
        return int(self._below.searchsorted(rank, "right")) - 1

    def _bracket(self, rank: int) -> range:
        """Return the narrowest run of bins that holds the rank and enough records."""
        index, fewest = self._holder(rank), self._fewest or 1
        if self._size(index) >= fewest:
            return range(index, index + 1)
        earliest = self._holder(max(int(self._below[index + 1]) - fewest, 0))
        starts = np.arange(earliest, index + 1)
        stops = np.maximum(self._below.searchsorted(self._below[starts] + fewest), index + 1)
        starts, stops = (each[stops < len(self._below)] for each in (starts, stops))
        floors = np.append(self._first, self._tops[:-1] + 1)[starts]
        halves = [self._scale.values(keys) / 2 for keys in (self._tops[stops - 1], floors)]
        best = np.subtract(*halves).argmin()
        return range(starts[best], stops[best])

    def _open(self, index: int) -> bool:
        floor, top = self._keys(index)
        return floor < top and self._size(index) >= _LEAST_TO_CUT * (self._fewest or 0)

    def _pieces(self, index: int, open_bins: int) -> int:
        if not self._fewest:
            return min(_EXACT_PIECES, max(self._bins_per_round // open_bins, _FEWEST_EXACT_PIECES))
        return min(_SAFE_PIECES, max(self._size(index) // (_AIM_PER_PIECE * self._fewest), 2))

    def _cut(self, index: int, pieces: int) -> Array:
        floor, top = self._keys(index)
        if self._bulk and not self._rounds:
            inner = max(self._bulk[0], floor), min(self._bulk[1], top)
            floor, top = inner if inner[0] < inner[1] else (floor, top)
        if self._fewest and isinstance(self._scale, Floats) and self._rounds < _EVEN_ROUNDS:
            edges = even_edges(self._value(floor), self._value(top), pieces)[1:-1].tolist()
            return np.unique([min(max(self._scale.key(e), floor), top - 1) for e in edges])
        step = -((floor - top - 1) // pieces)
        # Unsigned, because a bin can be wider than the largest int64.
        offsets = np.arange(1, (top - floor) // step + 1, dtype=np.uint64) * np.uint64(step)
        return (offsets + np.uint64((floor - 1) % 2**64)).view(np.int64)

    def _keys(self, index: int) -> tuple[int, int]:
        return int(self._tops[index - 1]) + 1 if index else self._first, int(self._tops[index])

    def _size(self, index: int) -> int:
        return int(self._below[index + 1] - self._below[index])

    def _value(self, key: int) -> float:
        value: float = self._scale.values(np.array([key])).item()
        return value


def even_edges(low: float, high: float, bins: int) -> Array:
    shrink = 1 if math.isfinite(high - low) else 4
    with np.errstate(over="ignore"):
        edges: Array = np.linspace(low / shrink, high / shrink, bins + 1) * shrink
    return edges.clip(float(low), float(high))


def _as_numpy(low: float, high: float, share: float, single_precision: bool) -> float:
    """Interpolate with NumPy's own rounding, except where its subtraction would overflow."""
    pair = np.array([low, high], np.float32 if single_precision else None)
    largest = np.finfo(pair.dtype).max if pair.dtype.kind == "f" else np.iinfo(pair.dtype).max
    if high - low <= int(largest):
        return float(np.quantile(pair, [share])[0])
    return low * (1 - share) + high * share
