"""Combines one block: the same few columns of every leaf's values."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fedgrove_aggregation.operations.means import weighted_mean
from fedgrove_aggregation.plan import Recipe, slot_dtype
from fedgrove_aggregation.steps import ServerStep
from fedgrove_schema.layout import Array
from fedgrove_schema.refusals import Reason


class Block(NamedTuple):
    """Views of the arrays to read and of the arrays to write."""

    values: Array
    result: Array
    #: For `maml` and `fedopt`, the last result, if the run has one.
    previous: Array | None = None
    #: The optimizer's state arrays, which are overwritten with their next values.
    slots: Sequence[Array] = ()

    @property
    def state(self) -> list[Array]:
        """The arrays that hold the previous round's state."""
        return [] if self.previous is None else [self.previous, *self.slots]

    def columns(self, part: slice) -> Block:
        previous = None if self.previous is None else self.previous[part]
        slots = [slot[part] for slot in self.slots]
        return Block(self.values[:, part], self.result[part], previous, slots)


@dataclass(frozen=True)
class Combiner:
    #: The weighting of each row. They ascend, so the leaves of weighting 0 come first.
    weights: Array
    step: ServerStep | None = None
    step_number: int = 0

    def combine(self, recipe: Recipe, block: Block) -> list[tuple[Reason, Array]]:
        """Fill the block's outputs. Return, by reason, the columns that have no right answer."""
        with np.errstate(all="ignore"):  # An overflow shows in the result, which is checked.
            return [(why, bad) for why, bad in self._combine(recipe, block) if bad.any()]

    def _combine(self, recipe: Recipe, block: Block) -> Iterator[tuple[Reason, Array]]:
        operation, values, weights = recipe.operation, block.values, self.weights
        if operation is None:
            return
        if operation.weighted and weights[0] == 0:
            idle = np.searchsorted(weights, 0, side="right")
            values, weights = values[idle:], weights[idle:]
        if operation.guard:
            yield operation.guard.reason, operation.guard.faults(values)
        if self.step and recipe.stepped:
            yield "non_finite", self._step(self.step, weighted_mean(values, weights), block)
        else:
            block.result[:] = operation.combine(values, weights)
            for slot in block.slots:
                slot[:] = 0
        if block.result.dtype.kind in "fc" and not (finite := np.isfinite(block.result)).all():
            if operation.shapes:
                yield "non_finite", np.ones(values.shape[1], bool)
                return
            agreed = ~finite & np.isinf(values[0]) & (values == values[0]).all(axis=0)
            block.result[agreed] = values[0][agreed]
            yield "non_finite", ~finite & ~agreed

    def _step(self, step: ServerStep, mean: Array, block: Block) -> Array:
        """Write the next model and slots, and return the columns whose slots overflowed."""
        wide = slot_dtype(block.result.dtype)
        # A complex value is stepped as two real ones.
        mean, slots = mean.view(np.float64), tuple(slot.view(np.float64) for slot in block.slots)
        overflowed = np.zeros(len(mean), bool)
        if block.previous is None:
            model, updated = mean, step.start(mean)
        else:
            previous = block.previous.astype(wide).view(np.float64)
            model, updated = step.advance(mean, previous, slots, self.step_number)
            usable = np.isfinite(mean) & np.isfinite(previous)
            for slot in updated:
                overflowed |= usable & ~np.isfinite(slot)
            if not usable.all():  # An infinity has no gradient, so these start again from the mean.
                model = np.where(usable, model, mean)
                pairs = zip(updated, step.start(mean), strict=True)
                updated = tuple(np.where(usable, slot, fresh) for slot, fresh in pairs)
        block.result[:] = model.view(wide)
        for slot, value in zip(slots, updated, strict=True):
            slot[:] = value
        return overflowed[::2] | overflowed[1::2] if wide.kind == "c" else overflowed
