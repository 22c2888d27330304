"""A site's count, sum and sum of squares, kept precisely enough that a variance survives."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from fedgrove_schema.layout import Array

_SLICE = 65536  # This many float64 values fit in the processor's cache.


@dataclass
class Moments:
    """Each slice is summed around its own median, and those sums are added up exactly."""

    count: int = 0
    total: Fraction = Fraction(0)
    squares: Fraction = Fraction(0)

    def add(self, ordered: Array) -> None:
        for start in range(0, len(ordered), _SLICE):
            part = ordered[start : start + _SLICE]
            median = part[len(part) // 2]
            offsets, unit = _offsets(part, median)
            first = Fraction(offsets.sum()) * unit
            second = Fraction(np.square(offsets, out=offsets).sum()) * unit**2
            origin = Fraction(median.item())
            self.count += len(part)
            self.total += first + len(part) * origin
            self.squares += second + 2 * origin * first + len(part) * origin**2

    def around(self, centre: Fraction) -> tuple[Fraction, Fraction]:
        """Return the sums of x - centre and of its square."""
        return (
            self.total - self.count * centre,
            self.squares - 2 * centre * self.total + self.count * centre**2,
        )


def _offsets(part: Array, origin: Array) -> tuple[Array, Fraction]:
    """Return `part - origin` as float64, and the unit that it is in."""
    low, high = part[0].item(), part[-1].item()
    if part.dtype.kind in "iu" and part.itemsize == 8 and high - low < 2**63:
        return (part - origin).view(np.int64).astype(np.float64), Fraction(1)
    exponent = math.frexp(max(abs(low), abs(high)))[1]
    if abs(exponent) < 400:
        return np.subtract(part, origin, dtype=np.float64), Fraction(1)
    # The squares would overflow or vanish.
    return np.ldexp(part, -exponent) - np.ldexp(origin, -exponent), Fraction(2) ** exponent
