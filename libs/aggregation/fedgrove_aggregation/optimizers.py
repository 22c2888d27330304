"""Optimizers, as pure element-wise updates. The aggregator and FedRecon both use these.

The adaptive ones are those of Reddi et al., "Adaptive Federated Optimization" (arXiv 2003.00295).
"""

import math
from typing import Protocol, runtime_checkable

import numpy as np

from fedgrove_schema.layout import Array
from fedgrove_schema.optimizers import (
    AdagradSettings,
    AdamSettings,
    OptimizerSettings,
    SgdSettings,
    YogiSettings,
)

#: An optimizer's state, such as its momentum. Each slot is an array of the weights' shape.
type Slots = tuple[Array, ...]


@runtime_checkable
class Optimizer(Protocol):
    @property
    def initial(self) -> tuple[float, ...]:
        """The value at which each slot starts."""

    def update(
        self, weights: Array, gradient: Array, slots: Slots, step: int
    ) -> tuple[Array, Slots]:
        """Return the new weights and slots, changing no argument. `step` counts from 1."""


def initial_slots(optimizer: Optimizer, weights: Array) -> Slots:
    return tuple(np.full_like(weights, value) for value in optimizer.initial)


class Sgd(SgdSettings):
    """v = momentum * v + g; w -= rate * v, or rate * (g + momentum * v) with Nesterov."""

    @property
    def initial(self) -> tuple[float, ...]:
        return (0.0,) if self.momentum else ()

    def update(
        self, weights: Array, gradient: Array, slots: Slots, step: int
    ) -> tuple[Array, Slots]:
        if not self.momentum:
            return weights - self.learning_rate * gradient, ()
        velocity = self.momentum * slots[0] + gradient
        direction = gradient + self.momentum * velocity if self.nesterov else velocity
        return weights - self.learning_rate * direction, (velocity,)


class Adam(AdamSettings):
    """v = b2 * v + (1 - b2) * g^2, then `_step_by_moments`."""

    @property
    def initial(self) -> tuple[float, ...]:
        return (0.0, 0.0)

    def update(
        self, weights: Array, gradient: Array, slots: Slots, step: int
    ) -> tuple[Array, Slots]:
        second = self.beta_2 * slots[1] + (1 - self.beta_2) * np.square(gradient)
        return _step_by_moments(self, weights, gradient, slots[0], second, step)


class Yogi(YogiSettings):
    """v += (1 - b2) * sign(g^2 - v) * g^2, then `_step_by_moments`."""

    @property
    def initial(self) -> tuple[float, ...]:
        return (0.0, self.initial_accumulator)

    def update(
        self, weights: Array, gradient: Array, slots: Slots, step: int
    ) -> tuple[Array, Slots]:
        square = np.square(gradient)
        second = slots[1] + (1 - self.beta_2) * np.sign(square - slots[1]) * square
        return _step_by_moments(self, weights, gradient, slots[0], second, step)


class Adagrad(AdagradSettings):
    """v += g^2; w -= rate * g / sqrt(v + epsilon)."""

    @property
    def initial(self) -> tuple[float, ...]:
        return (self.initial_accumulator,)

    def update(
        self, weights: Array, gradient: Array, slots: Slots, step: int
    ) -> tuple[Array, Slots]:
        total = slots[0] + np.square(gradient)
        direction = _ratio(gradient, np.sqrt(total + self.epsilon), self.epsilon)
        return weights - self.learning_rate * direction, (total,)


def _step_by_moments(
    rule: Adam | Yogi, weights: Array, gradient: Array, first: Array, second: Array, step: int
) -> tuple[Array, Slots]:
    """m = b1 * m + (1 - b1) * g; w -= rate * sqrt(1 - b2^t) / (1 - b1^t) * m / (sqrt(v) + eps)."""
    first = rule.beta_1 * first + (1 - rule.beta_1) * gradient
    rate = rule.learning_rate * math.sqrt(1 - rule.beta_2**step) / (1 - rule.beta_1**step)
    direction = _ratio(first, np.sqrt(second) + rule.epsilon, rule.epsilon)
    return weights - rate * direction, (first, second)


def _ratio(numerator: Array, denominator: Array, epsilon: float) -> Array:
    """Divide. With no epsilon, a weight that never had a gradient is 0 / 0, and must not move."""
    if not epsilon:
        denominator = np.where(denominator == 0, np.inf, denominator)
    ratio: Array = numerator / denominator
    return ratio


OPTIMIZERS: dict[str, type[Sgd | Adam | Yogi | Adagrad]] = {
    "sgd": Sgd,
    "adam": Adam,
    "yogi": Yogi,
    "adagrad": Adagrad,
}


def build_optimizer(settings: OptimizerSettings) -> Optimizer:
    return OPTIMIZERS[settings.name].model_validate(settings.model_dump())
