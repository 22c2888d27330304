"""Losses. Each is a mean over the batch, and knows its own derivative."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np

from fedgrove_schema.layout import Array


@runtime_checkable
class Loss(Protocol):
    def value(self, y: Array, predictions: Array) -> float:
        """Return the mean loss of the batch."""

    def gradient(self, y: Array, predictions: Array) -> Array:
        """Return the derivative of `value` by each prediction."""


type LossFn = Callable[[], Loss]


def paired(y: Array, predictions: Array) -> Array:
    """Return the labels in the predictions' shape, from which only axes of length 1 may differ.

    Broadcasting would subtract a vector from a column pair by pair, and give a wrong but plausible
    mean.
    """
    if y.shape == predictions.shape:
        return y
    if y.squeeze().shape != predictions.squeeze().shape:
        raise ValueError(
            f"predictions must have the labels' shape {y.shape}, found {predictions.shape}"
        )
    return y.reshape(predictions.shape)


def errors(y: Array, predictions: Array) -> Array:
    difference: Array = predictions - paired(y, predictions)
    return difference


class MeanSquaredError:
    """The mean of error^2."""

    def value(self, y: Array, predictions: Array) -> float:
        return float(np.square(errors(y, predictions), dtype=np.float64).mean())

    def gradient(self, y: Array, predictions: Array) -> Array:
        return errors(y, predictions) * (2 / predictions.size)


@dataclass(frozen=True)
class Huber:
    """The mean of error^2 / 2, continued as a straight line beyond an error of `delta`."""

    delta: float = 1.0

    def __post_init__(self) -> None:
        if not self.delta > 0:
            raise ValueError(f"delta must be positive, found {self.delta}")

    def value(self, y: Array, predictions: Array) -> float:
        size = np.abs(errors(y, predictions), dtype=np.float64)
        curved = np.minimum(size, self.delta)
        return float((curved * (size - curved / 2)).mean())

    def gradient(self, y: Array, predictions: Array) -> Array:
        slope: Array = errors(y, predictions).clip(-self.delta, self.delta) / predictions.size
        return slope
