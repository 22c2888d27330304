"""A client's update, which is as small as the part of the model that it touched."""

from dataclasses import dataclass
from types import EllipsisType

import numpy as np

from fedgrove_schema.layout import Array


@dataclass(frozen=True)
class Change:
    """One variable's initial value minus its final value: `values` at `rows`, and 0 elsewhere."""

    shape: tuple[int, ...]
    #: Distinct indices along the first axis, or `...` for the whole variable.
    rows: Array | EllipsisType
    #: In float64, which holds the difference of two float32 values without rounding it again.
    values: Array

    def add_to(self, total: Array, scale: float = 1.0) -> None:
        total[self.rows] += scale * self.values

    def dense(self) -> Array:
        whole = np.zeros(self.shape)
        whole[self.rows] = self.values
        return whole


#: The change in each trainable global, by its name.
type Delta = dict[str, Change]
