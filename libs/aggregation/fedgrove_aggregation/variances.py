"""The variance of all sites' records, from each site's count, sum and sum of squares.

The arithmetic is exact, but the sites have rounded their sums, and a variance is a small difference
between two of those. It is given only where that rounding cannot have made it.
"""

import math
import sys
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from fedgrove_schema.layout import Array

_DOUBLE, _SINGLE = Fraction(1, 2**52), Fraction(1, 2**23)
#: What rounding may have done to a float64 sum, relative to the sum of its terms' sizes.
ROUNDING = 32 * _DOUBLE
#: A variance is given only if it is this many times its possible error.
MARGIN = 10_000
#: Means that agree show a constant only if a spread of this share of them would have parted them.
_UNSEEN_SPREAD = Fraction(1, 50_000)


class _Site(NamedTuple):
    n: int
    total: Fraction
    squares: Fraction
    #: The relative precision of its sums, or 0 if they are exact.
    eps: Fraction

    @property
    def mean(self) -> Fraction:
        return self.total / self.n

    @property
    def deviations(self) -> Fraction:
        return self.squares - self.total * self.mean

    @property
    def error(self) -> Fraction:
        return max(self.eps, ROUNDING) * self.squares if self.eps else Fraction(0)

    @property
    def drift(self) -> Fraction:
        """The relative error of a sum of equal terms, whose roundings all lean one way."""
        return 2 * self.eps + min(self.n, 1024) * _DOUBLE if self.eps else Fraction(0)


def pooled_variance(values: Array) -> float:
    """Return NaN if no records have these sums, or if the sums' precision does not fix it."""
    counts = values[:, 0]
    if not np.isfinite(values).all() or (values[:, ::2] < 0).any() or (counts % 1).any():
        return math.nan
    if values[counts == 0].any() or not (sites := _sites(values[counts > 0])):
        return math.nan
    if _is_constant(sites):
        return 0.0
    # As when the three are in another order, or a site's integer squares overflowed.
    if any(site.deviations < -MARGIN * site.error for site in sites):
        return math.nan
    n, total = sum(site.n for site in sites), sum(site.total for site in sites)
    deviations = sum(site.squares for site in sites) - Fraction(total**2, n)
    underflow = np.finfo(values.dtype).smallest_subnormal if values.dtype.kind == "f" else 0
    error = sum(site.error for site in sites) + n * Fraction(float(underflow))
    if deviations < MARGIN * error:
        return math.nan
    return float(deviations / n) if deviations / n <= sys.float_info.max else math.inf


def _sites(values: Array) -> list[_Site]:
    sums = values[:, 1:]
    if values.dtype.kind == "f":
        # `np.array([len(x), x.sum(), x @ x])` is float64 even if `x`, and so its sums, are float32.
        single = (sums == sums.astype(np.float32)).all(axis=1)
        eps = np.where(single, float(_SINGLE), 0).clip(float(np.finfo(values.dtype).eps))
        whole = (sums % 1 == 0).all(axis=1)
        # Sums of whole numbers are exact while they fit; a narrow one may be whole by rounding.
        exact = whole & (sums[:, 1] * eps < np.where(single, 2**-6, 1))
        if not single.all():  # Beside float64 sums, a whole one more likely fits float32 by chance.
            eps[single & whole] /= 100
        eps[exact] = 0
    else:
        eps = np.zeros(len(values))
    return [
        _Site(int(n), Fraction(total), Fraction(squares), Fraction(own))
        for (n, total, squares), own in zip(values.tolist(), eps.tolist(), strict=True)
    ]


def _is_constant(sites: list[_Site]) -> bool:
    """A spread too small to show in the squares still shows in the sites' means, which differ."""
    if any(abs(site.deviations) > 8 * site.drift * site.squares for site in sites):
        return False
    low = max(site.mean - site.drift * abs(site.mean) for site in sites)
    high = min(site.mean + site.drift * abs(site.mean) for site in sites)
    if low > high:
        return False
    first = sites[0]
    if len(sites) == 1 and first.n > 1 and first.eps:
        # With no other mean to compare, only a round number is unlikely to be a mean by chance.
        digits = 7 if first.eps == _DOUBLE else 3
        if not low <= Fraction(f"{float(first.mean):.{digits}g}") <= high:
            return False
    if all(site.deviations == 0 and site.mean == first.mean for site in sites):
        return True
    return min(site.drift**2 * site.n for site in sites) <= _UNSEEN_SPREAD**2
