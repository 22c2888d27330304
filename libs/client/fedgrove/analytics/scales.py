"""Maps each value that a column could hold to an integer key, in order.

Narrowing a range of keys ends, with one key, after a known number of rounds.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Protocol

import numpy as np

from fedgrove_schema.layout import Array

#: This stands for the decimal places of values that need more than six.
NOT_DECIMAL = 7


class Scale(Protocol):
    def key(self, value: float) -> int: ...

    def values(self, keys: Array) -> Array: ...


@dataclass(frozen=True)
class Decimals:
    """The numbers written with this many decimal places, so that ties are found in few rounds."""

    places: int

    def key(self, value: float) -> int:
        key: int = round(Fraction(value) * 10**self.places)
        return key

    def values(self, keys: Array) -> Array:
        return keys / 10.0**self.places if self.places else keys


@dataclass(frozen=True)
class Multiples:
    """The multiples of a whole number, as dates are of a day's microseconds."""

    step: int

    def key(self, value: float) -> int:
        return int(value) // self.step

    def values(self, keys: Array) -> Array:
        return keys * self.step


@dataclass(frozen=True)
class Floats:
    """Every float of one width. Its bits, read as a sign and a size, are in order already."""

    itemsize: int

    def key(self, value: float) -> int:
        size = np.array(abs(value), f"f{self.itemsize}").view(f"i{self.itemsize}").item()
        return int(-size if value < 0 else size)

    def values(self, keys: Array) -> Array:
        sizes = np.abs(keys).astype(f"i{self.itemsize}").view(f"f{self.itemsize}")
        return np.where(keys < 0, -sizes, sizes)


def choose_scale(low: float, high: float, places: int, single_precision: bool) -> Scale:
    """Return the scale with the fewest keys that has one for every site's every value."""
    scales: list[Scale] = [Floats(4)] if single_precision else []
    if places == 0 or (places < NOT_DECIMAL and max(-low, high) * 10**places < 1e15):
        scales.append(Decimals(places))
    return min(scales or [Floats(8)], key=lambda scale: scale.key(high) - scale.key(low))


def keys_up_to(scale: Scale, edges: Array, first: int, last: int) -> Array:
    """Return, for each edge, the greatest key from `first` to `last` whose value is at most it."""
    low, high = np.full(len(edges), first), np.full(len(edges), last)
    while (low < high).any():
        middle = (low >> 1) + (high >> 1) + ((low | high) & 1)
        fits = scale.values(middle).astype(np.float64) <= edges
        low, high = np.where(fits, middle, low), np.where(fits, high, middle - 1)
    return low


def even_edges(low: float, high: float, bins: int) -> Array:
    shrink = 1 if math.isfinite(high - low) else 4
    with np.errstate(over="ignore"):
        edges: Array = np.linspace(low / shrink, high / shrink, bins + 1) * shrink
    return edges.clip(float(low), float(high))


def decimal_places(ordered: Array, at_least: int) -> int:
    """Return the fewest places that write all these values. With 0, they also fit an int64."""
    if not -(2**63) <= ordered[0].item() <= ordered[-1].item() < 2**63:
        return NOT_DECIMAL
    if ordered.dtype.kind != "f":
        return at_least
    for places in range(at_least, NOT_DECIMAL):
        # A sample rules most of them out at no cost.
        if all(_written_with(part, places) for part in (ordered[::1024], ordered)):
            return places
    return NOT_DECIMAL


def _written_with(values: Array, places: int) -> bool:
    if not places:
        return bool((np.rint(values) == values).all())
    scaled = np.multiply(values, 10.0**places, dtype=np.float64)
    return bool((np.rint(scaled, out=scaled) / 10.0**places == values).all())
