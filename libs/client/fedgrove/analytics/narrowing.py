"""Finds pooled percentiles by cutting up the bins that hold their ranks, round after round."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from fedgrove.analytics.counting import Stretch
from fedgrove.analytics.question import Question
from fedgrove.analytics.scales import Floats, Scale, even_edges, keys_up_to
from fedgrove_aggregation.operations.tallies import FEW_AFTER, FEW_BEFORE
from fedgrove_schema.layout import Array

# Each round finds twelve bits of a key, so float32 takes three rounds and float64 six.
_EXACT_PIECES, _FEWEST_EXACT_PIECES = 4096, 16
_SAFE_PIECES, _SAFE_ROUNDS = 32, 16
#: After this many rounds, bins are cut evenly by key and not by value, which copes with tails that
#: span many powers of ten.
_EVEN_ROUNDS = 4
#: A bin is cut only if it holds this many times `min_count`: one core and two margins.
_LEAST_TO_CUT = 3


class Estimate(NamedTuple):
    value: float
    #: The true value is no farther away than this.
    error: float


class Bin(NamedTuple):
    """Holds the keys from `floor` to `top`, and `size` records, whose ranks start at `below`."""

    floor: int
    top: int
    below: int
    size: int
    #: The bin's core. The margins outside these keys hold too few records to be counted.
    core_floor: int
    core_top: int

    def part(self, rank: int, cuts: Array, totals: Array) -> Bin:
        """Return the part that holds a rank, given the running total or the mark at each cut."""
        shown, place = totals >= 0, rank - self.below
        under, over = shown & (totals <= place), shown & (totals > place)
        floor = int(cuts[under][-1]) + 1 if under.any() else self.floor
        top = int(cuts[over].min(initial=self.top))
        start, stop = int(totals[under].max(initial=0)), int(totals[over].min(initial=self.size))
        inside = (floor <= cuts) & (cuts < top)
        core_floor = (cuts[inside & (totals == FEW_BEFORE)] + 1).max(initial=floor)
        core_top = cuts[inside & (totals == FEW_AFTER)].min(initial=top)
        core = max(int(core_floor), self.core_floor), min(int(core_top), self.core_top)
        return Bin(floor, top, self.below + start, stop - start, *core)


class Narrowing:
    def __init__(
        self,
        scale: Scale,
        ends: tuple[float, float],
        count: int,
        question: Question,
        bins_per_round: int,
    ) -> None:
        self._scale, self._count, self._bins_per_round = scale, count, bins_per_round
        self._exact, self._fewest = question.exact, question.fewest_in_bin
        first, last = map(scale.key, ends)
        self._whole = Bin(first, last, 0, count, first, last)
        ranks = {rank for each in question.percentiles for rank in self._neighbours(each)[0]}
        # The minimum and the maximum are known.
        self._holders = dict.fromkeys(sorted(ranks - {0, count - 1}), self._whole)
        self._cuts: dict[Bin, Array] = {}
        self._rounds = 0

    def begin_with(self, counted: Stretch, totals: Array) -> None:
        """Start from a histogram's bins, as a new cut near an edge could isolate a record."""
        keys = keys_up_to(self._scale, counted.edges[:-1], self._whole.floor, self._whole.top)
        self._holders = {rank: self._whole.part(rank, keys, totals[:-1]) for rank in self._holders}

    def next_stretches(self) -> list[Stretch]:
        """Return where to count next, which is nowhere once the work is done."""
        if not self._exact and self._rounds == _SAFE_ROUNDS:
            return []
        bins = list(filter(self._is_open, dict.fromkeys(self._holders.values())))
        self._cuts = {each: self._cut(each, self._pieces(each, len(bins))) for each in bins}
        stretches = []
        for each, cuts in self._cuts.items():
            from_start = each.floor == self._whole.floor
            keys = np.append(cuts if from_start else np.append(each.floor - 1, cuts), each.top)
            stretches.append(Stretch(self._scale.values(keys), from_start))
        return stretches

    def learn(self, totals: Sequence[Array]) -> None:
        """Take the pooled running totals of the last stretches."""
        counted = dict(zip(self._cuts, totals, strict=True))
        for rank, holder in self._holders.items():
            if holder in counted:
                self._holders[rank] = holder.part(rank, self._cuts[holder], counted[holder][:-1])
        self._rounds += 1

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
        # The distance is halved first, because it could overflow a float.
        return Estimate(float(value), 2 * float(max(value - low, high - value) / 2) + rounding)

    def _neighbours(self, percentile: float) -> tuple[list[int], float]:
        share, rank = math.modf((self._count - 1) * (percentile / 100))
        return [int(rank), int(rank) + 1] if share else [int(rank)], share

    def _locate(self, rank: int) -> tuple[float, float, float]:
        """Return the least, the likely and the greatest value of the record of this rank."""
        if rank not in self._holders:
            end = self._value(self._whole.top if rank else self._whole.floor)
            return end, end, end
        holder = self._holders[rank]
        place, floor, top, margin = rank - holder.below, holder.floor, holder.top, self._fewest - 1
        # A margin is left out if the record cannot be in it, and enough others remain.
        before = margin if floor < holder.core_floor and place >= margin else 0
        after = margin if holder.core_top < top and place < holder.size - margin else 0
        if holder.size - before - after < self._fewest:
            before = after = 0
        least = self._value(holder.core_floor if before else floor)
        greatest = self._value(holder.core_top if after else top)
        return least, min(max(self._likely(holder, place), least), greatest), greatest

    def _likely(self, holder: Bin, place: int) -> float:
        """Take each margin to be half full, and spread the records evenly in each of the parts."""
        floor, top, _, size, core_floor, core_top = holder
        half, middle = Fraction(self._fewest - 1, 2), place + Fraction(1, 2)
        start, stop = half * (floor < core_floor), size - half * (core_top < top)
        if middle < start:
            keys, share = (floor, core_floor), middle / start
        elif middle > stop:
            keys, share = (core_top, top), (middle - stop) / (size - stop)
        else:
            keys, share = (core_floor, core_top), (middle - start) / (stop - start)
        low, high = (Fraction(self._value(key)) for key in keys)
        return float(low + (high - low) * share)

    def _is_open(self, holder: Bin) -> bool:
        enough = self._exact or holder.size >= _LEAST_TO_CUT * self._fewest
        return enough and holder.core_floor < holder.core_top

    def _pieces(self, holder: Bin, open_bins: int) -> int:
        if self._exact:
            return min(_EXACT_PIECES, max(self._bins_per_round // open_bins, _FEWEST_EXACT_PIECES))
        return min(_SAFE_PIECES, holder.size // self._fewest)

    def _cut(self, holder: Bin, pieces: int) -> Array:
        floor, top = holder.core_floor, holder.core_top
        if self._exact or not isinstance(self._scale, Floats) or self._rounds >= _EVEN_ROUNDS:
            step = -((floor - top - 1) // pieces)
            # Unsigned, because a bin can be wider than the largest int64.
            offsets = np.arange(1, (top - floor) // step + 1, dtype=np.uint64) * np.uint64(step)
            return (offsets + np.uint64((floor - 1) % 2**64)).view(np.int64)
        edges = even_edges(self._value(floor), self._value(top), pieces)[1:-1].tolist()
        keys = [min(max(self._scale.key(edge), floor), top - 1) for edge in edges]
        # The bin is still full, so cut where ties gather: 0, the minimum and the maximum.
        if self._rounds > 1:
            usual = (-1, 0, self._whole.floor, self._whole.top - 1)
            keys += [key for key in usual if floor <= key < top]
        return np.unique(keys)

    def _value(self, key: int) -> float:
        value: float = self._scale.values(np.array([key])).item()
        return value


def _as_numpy(low: float, high: float, share: float, single_precision: bool) -> float:
    """Interpolate with NumPy's own rounding, except where its subtraction would overflow."""
    pair = np.array([low, high], np.float32 if single_precision else None)
    largest = np.finfo(pair.dtype).max if pair.dtype.kind == "f" else np.iinfo(pair.dtype).max
    if high - low <= int(largest):
        return float(np.quantile(pair, [share])[0])
    return low * (1 - share) + high * share
