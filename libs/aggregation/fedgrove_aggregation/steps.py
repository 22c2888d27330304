"""How `maml` and `fedopt` turn a round's mean into the next model, all in float64."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from fedgrove_aggregation.optimizers import Optimizer, Slots, initial_slots
from fedgrove_schema.layout import Array

#: A bound on the relative rounding error of a float64 mean of a thousand equal values.
_MEAN_ERROR = 2.0**-43


class ServerStep(Protocol):
    @property
    def slot_count(self) -> int: ...

    def start(self, mean: Array) -> Slots:
        """Return the slots of a model that begins at `mean`."""

    def advance(self, mean: Array, previous: Array, slots: Slots, step: int) -> tuple[Array, Slots]:
        """Return the next model and slots. `previous` is the last result, as it was published."""


@dataclass(frozen=True)
class MetaStep:
    """previous + rate * (mean - previous), as in Reptile (arXiv 1803.02999)."""

    rate: float
    slot_count: int = 0

    def start(self, mean: Array) -> Slots:
        return ()

    def advance(self, mean: Array, previous: Array, slots: Slots, step: int) -> tuple[Array, Slots]:
        return previous + self.rate * (mean - previous), ()


@dataclass(frozen=True)
class OptimizerStep:
    """Takes previous - mean as a gradient.

    The first slot is the unrounded model, so that steps too small for its dtype still add up.
    """

    optimizer: Optimizer

    @property
    def slot_count(self) -> int:
        return 1 + len(self.optimizer.initial)

    def start(self, mean: Array) -> Slots:
        return (mean, *initial_slots(self.optimizer, mean))

    def advance(self, mean: Array, previous: Array, slots: Slots, step: int) -> tuple[Array, Slots]:
        gradient = previous - mean
        # A gradient within that error is set to 0. An adaptive optimizer would scale it up, and
        # move weights that no leaf changed.
        gradient *= np.abs(gradient) > _MEAN_ERROR * np.abs(previous)
        model, memory = self.optimizer.update(slots[0], gradient, slots[1:], step)
        return model, (model, *memory)
