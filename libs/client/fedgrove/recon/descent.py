"""Gradient descent on some of a model's variables, while the others stand still."""

from collections.abc import Callable, Iterable, Sequence
from typing import NoReturn

import numpy as np

from fedgrove.recon.batches import Batch
from fedgrove.recon.losses import Loss
from fedgrove.recon.model import ReconstructionModel, Weights
from fedgrove_aggregation.optimizers import Optimizer, initial_slots
from fedgrove_schema.layout import Array


class Variables(dict[str, Array]):
    """One client's working copy of the globals and the locals."""

    def __missing__(self, name: str) -> NoReturn:
        raise ValueError(
            f"a model's globals and locals must cover its variables, found {name!r} in neither"
        )


def descend(
    model: ReconstructionModel,
    variables: Variables,
    names: Sequence[str],
    batches: Iterable[Batch],
    loss: Loss,
    optimizer: Optimizer,
    observe: Callable[[Array, Array], None] | None = None,
) -> None:
    """Step `names` once per batch, from a fresh optimizer state.

    `observe` sees each batch's labels and the predictions from before its step.
    """
    slots = {name: initial_slots(optimizer, variables[name]) for name in names}
    for step, batch in enumerate(batches, start=1):
        predictions, gradients = model.gradients(variables, batch, loss, names)
        if observe:
            observe(batch.y, predictions)
        # A gradient may be a view of another variable, so none is updated in place.
        for name in names:
            value = variables[name]
            gradient = _gradient_of(name, value, gradients)
            moved, slots[name] = optimizer.update(value, gradient, slots[name], step)
            variables[name] = np.asarray(moved)


def _gradient_of(name: str, value: Array, gradients: Weights) -> Array:
    if name not in gradients:
        raise ValueError(f"gradients must include {name!r}, found only {list(gradients)}")
    gradient = np.asarray(gradients[name], value.dtype)
    if gradient.shape != value.shape:
        raise ValueError(
            f"the gradient of {name!r} must have shape {value.shape}, found {gradient.shape}"
        )
    return gradient
