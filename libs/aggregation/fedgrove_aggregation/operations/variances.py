"""The variance of all sites' records, from each site's count, sum and sum of squares.

The arithmetic here is exact, but the sites have rounded their sums, and a variance is a small
difference between two of them. It is returned only if it is much larger than that rounding.
"""

import math
import sys
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from fedgrove_schema.layout import Array

_DOUBLE, _SINGLE = Fraction(1, 2**52), Fraction(1, 2**23)
#: A variance is given only if it is this many times its likely error.
_MARGIN = 100
#: Equal means count as proof of a constant only if they are precise enough to reveal a relative
#: spread this small.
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
        """The likely error of `deviations`. A negative value shows at least that much rounding."""
        return max(2 * self.eps * self.squares, -self.deviations)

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
    n, total = sum(site.n for site in sites), sum(site.total for site in sites)
    deviations = sum(site.squares for site in sites) - Fraction(total**2, n)
    underflow = np.finfo(values.dtype).smallest_subnormal if values.dtype.kind == "f" else 0
    error = sum(site.error for site in sites) + n * Fraction(float(underflow))
    if deviations < _MARGIN * error:
        return math.nan
    return float(deviations / n) if deviations / n <= sys.float_info.max else math.inf


def _sites(values: Array) -> list[_Site]:
    precisions = _precisions(values[:, 1:]).tolist()
    return [
        _Site(int(n), Fraction(total), Fraction(squares), Fraction(eps))
        for (n, total, squares), eps in zip(values.tolist(), precisions, strict=True)
    ]


def _precisions(sums: Array) -> Array:
    if sums.dtype.kind != "f":
        return np.zeros(len(sums))
    own = float(np.finfo(sums.dtype).eps)
    eps = np.where(_were_float32(sums.astype(np.float64)), max(own, float(_SINGLE)), own)
    # Sums of whole numbers are exact while they fit.
    return eps * (sums[:, 1] * eps >= 1) if (sums % 1 == 0).all() else eps


def _were_float32(sums: Array) -> Array:
    """Guess which sites summed in float32, though they sent their sums as float64.

    `np.array([len(x), x.sum(), x @ x])` is float64 even if `x` is float32.

    Exact sums of a few short numbers also fit float32. But a total that is not a multiple of `step`
    comes from records whose exact squares need over 32 bits, so that site's sums were rounded.
    """
    fit = (sums == sums.astype(np.float32)).all(axis=1)
    step = 2.0 ** ((np.frexp(sums[:, 1])[1] - 32) // 2)
    rounded = fit & ((step > 1) | (sums[:, 0] % step != 0))
    return np.asarray(fit & rounded.any())


def _is_constant(sites: list[_Site]) -> bool:
    """Return whether all records are equal. A tiny spread still shows in the sites' means."""
    # If the squares are too small by more than rounding, they are misplaced or have overflowed.
    if any(site.deviations < -site.squares / _MARGIN for site in sites):
        return False
    if any(site.deviations > 8 * site.drift * site.squares for site in sites):
        return False
    low = max(site.mean - site.drift * abs(site.mean) for site in sites)
    high = min(site.mean + site.drift * abs(site.mean) for site in sites)
    if low > high:
        return False
    if all(site.deviations == 0 and site.mean == sites[0].mean for site in sites):
        return True
    return min(site.drift**2 * site.n for site in sites) <= _UNSEEN_SPREAD**2
