"""Keeps a model's values right in a dtype that is narrower than the result's.

bfloat16 and the float8 types, which NumPy lacks, travel as float32, which holds them all.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple, Self
from weakref import WeakKeyDictionary

import numpy as np

from fedgrove.errors import InvalidInput
from fedgrove_schema.layout import Array, DType

#: Each client's last result in float32, for the fields whose dtype had to round it.
_results: WeakKeyDictionary[object, Mapping[str, Array]] = WeakKeyDictionary()


def remember(client: object, rounded_fields: Mapping[str, Array]) -> None:
    _results[client] = rounded_fields


def unrounded(client: object, name: str, values: Array, rounded: Callable[[Array], Array]) -> Array:
    """Return the values to send: one that training left alone goes back as it came.

    Otherwise the rounding would look like a gradient, and undo every server step that is smaller
    than it. `rounded` takes float32 through the model's dtype and back.
    """
    received = _results.get(client, {}).get(name)
    if received is None or (received.shape, received.dtype) != (values.shape, values.dtype):
        return values
    return np.where(values == rounded(received), received, values)


class Capacity(NamedTuple):
    """The values that a dtype can hold."""

    dtype_name: str
    lowest: float
    highest: float
    #: The gap between 1 and the next value. It is None for whole numbers.
    epsilon: float | None = None
    has_infinity: bool = False
    is_complex: bool = False

    @classmethod
    def of(cls, dtype: DType) -> Self:
        """Describe one of NumPy's own numeric dtypes."""
        if dtype.kind == "b":
            return cls("bool", 0, 1)
        if dtype.kind in "iu":
            return cls(dtype.name, np.iinfo(dtype).min, np.iinfo(dtype).max)
        info = np.finfo(dtype)
        bounds = float(info.min), float(info.max), float(info.eps)
        return cls(dtype.name, *bounds, has_infinity=True, is_complex=dtype.kind == "c")

    def require(self, name: str, values: Array) -> None:
        """Refuse values that a cast would wrap, clip, truncate or make infinite."""
        if values.dtype.kind in "SU" or (values.dtype.kind == "c" and not self.is_complex):
            found: object = "complex numbers" if values.dtype.kind == "c" else "text"
        elif values.dtype.kind == "c":
            found = self._misfit(np.stack([values.real, values.imag]))
        else:
            found = self._misfit(values)
        if found is not None:
            raise InvalidInput(
                f"The run's {name!r} holds {found}, which does not fit this model's "
                f"{self.dtype_name}, so nothing was loaded; give the model a wider dtype."
            )

    def _misfit(self, values: Array) -> float | None:
        if not values.size:
            return None
        extremes: list[float] = [values.min().item(), values.max().item()]
        if self.has_infinity and np.isinf(extremes).any():
            return self._misfit(values[np.isfinite(values)])
        # A float that is less than half a step past the largest still rounds to it.
        slack = 1 + self.epsilon / 4 if self.epsilon else 1
        for value in extremes:
            if value < self.lowest * slack or value > self.highest * slack:
                return value
        if self.epsilon is None and values.dtype.kind == "f":
            return next(map(float, values[values != np.rint(values)]), None)
        return None
