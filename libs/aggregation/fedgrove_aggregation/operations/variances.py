"""The variance of all sites' records, from each site's count, sum and sum of squares.

The arithmetic here is exact, but the sites have rounded their sums, and a variance is a small
difference between two of them. It is returned only if it is much larger than that rounding could
be. `np.array([len(x), x.sum(), x @ x])` is float64 even if `x` is float32, so a site's sums are
taken to be as coarse as float32 unless their digits rule that out.
"""

import math
import sys
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from fedgrove_schema.layout import Array

_DOUBLE, _SINGLE = Fraction(1, 2**52), Fraction(1, 2**23)
#: A variance is given only if it is this many times its possible error.
_MARGIN = 100
#: Whole numbers, halves and so on, down to this step, are summed exactly while the sums are small.
_FINEST_STEP = Fraction(1, 2**8)
#: Records that differ by a step that anyone writes down have a larger variance than this.
_NEGLIGIBLE = Fraction(1, 10**7)


class _Site(NamedTuple):
    n: int
    total: Fraction
    squares: Fraction
    #: How far rounding may have moved `deviations`, relative to `squares`.
    rounding: Fraction

    @property
    def mean(self) -> Fraction:
        return self.total / self.n

    @property
    def deviations(self) -> Fraction:
        return self.squares - self.total * self.mean

    @property
    def error(self) -> Fraction:
        """The possible error of `deviations`. A negative value shows at least that much."""
        return max(self.rounding * self.squares, -self.deviations)


def pooled_variance(values: Array) -> float:
    """Return NaN if no records have these sums, or if the sums' precision does not fix it."""
    counts = values[:, 0]
    if not np.isfinite(values).all() or (values[:, ::2] < 0).any() or (counts % 1).any():
        return math.nan
    if values[counts == 0].any() or not counts.any():
        return math.nan
    own = np.finfo(values.dtype) if values.dtype.kind == "f" else None
    eps = Fraction(float(own.eps) if own else 0)
    sites = [_site(int(n), Fraction(t), Fraction(s), eps) for n, t, s in values.tolist() if n]
    n, total = sum(site.n for site in sites), sum(site.total for site in sites)
    deviations = sum(site.squares for site in sites) - Fraction(total**2, n)
    error = sum(site.error for site in sites)
    if not (deviations or error) or (eps == _DOUBLE and _is_constant(sites)):
        return 0.0
    underflow = Fraction(float(own.smallest_subnormal) if own else 0)
    if deviations <= _MARGIN * (error + n * underflow):
        return math.nan
    return float(deviations / n) if deviations / n <= sys.float_info.max else math.inf


def _site(n: int, total: Fraction, squares: Fraction, eps: Fraction) -> _Site:
    """Give a site's sums the coarsest precision that they may have had. `eps` is their type's."""
    step = Fraction(1, total.denominator)
    # A whole number and its square are both odd or both even, and so are their sums.
    while step >= _FINEST_STEP and (total / step - squares / step**2) % 2:
        step /= 2
    on_a_grid = step >= _FINEST_STEP

    def is_exact(value: Fraction, unit: Fraction, precision: Fraction) -> bool:
        return on_a_grid and abs(value) / unit * precision < 2

    # The error of a sum grows with its length, if its terms were added one after another.
    growth, term = 2 + math.isqrt(n), squares / n
    rounding = Fraction(0) if is_exact(squares, step**2, eps) else growth * eps
    total_fits, squares_fit = _fits_single(total, total), _fits_single(squares, squares)
    may_be_single = (
        (total_fits and not is_exact(total, step, _SINGLE))
        or (squares_fit and not is_exact(squares, step**2, _SINGLE))
        # Each square may have been rounded to float32, and then added up in float64.
        or (_fits_single(squares, term / 2) and not is_exact(term, step**2, _SINGLE))
    )
    if eps and may_be_single:
        rounding = max(rounding, (growth if total_fits and squares_fit else 3) * _SINGLE)
    return _Site(n, total, squares, rounding)


def _fits_single(value: Fraction, size: Fraction) -> bool:
    """Return whether `value` has no digit below the last digit of a float32 of this size."""
    return not value % Fraction(2) ** (math.frexp(size)[1] - 24)


def _is_constant(sites: list[_Site]) -> bool:
    """Return whether rounded float64 sums show that all records are equal.

    Equal means alone prove nothing, as a balanced design has them too. So the squares must also be
    precise enough to hide no spread that matters.
    """
    if any(_fits_single(s.squares, s.squares / s.n / 2) for s in sites):
        return False
    # The roundings of a sum of equal terms all lean one way.
    drift = (2 + min(max(site.n for site in sites), 1024)) * _DOUBLE
    means = [site.mean for site in sites]
    if max(means) - min(means) > 2 * drift * abs(means[0]):
        return False
    if any(not -s.squares / _MARGIN <= s.deviations <= 8 * drift * s.squares for s in sites):
        return False
    return all(max(-s.deviations, drift * s.squares) <= s.n * _NEGLIGIBLE for s in sites)
