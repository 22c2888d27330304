"""Matrix factorisation for ratings: the items are global, and the user is local."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from fedgrove.recon.batches import Batch
from fedgrove.recon.losses import Loss
from fedgrove.recon.model import ReconstructionModel, Rows, Weights
from fedgrove_schema.layout import Array


@dataclass(frozen=True)
class MatrixFactorization(ReconstructionModel):
    """rating = offset + item_factors[x] @ user_factors, plus item_bias[x] + user_bias if asked.

    A batch's `x` is a vector of item numbers, counted from 0. Penalties shape the gradients, and
    are not part of the reported loss.
    """

    num_items: int
    num_factors: int = 50
    _: KW_ONLY
    biases: bool = False
    offset: float = 0.0
    #: Factors start uniformly within this distance of 0, and biases at 0.
    initial_scale: float = 0.05
    #: Adds item_l2 / 2 * |factors|^2 to the loss of each rating.
    item_l2: float = 0.0
    #: Each adds l2 / 2 * |variable|^2 to the total loss of a batch. With the support in one batch,
    #: that is a prior: it holds a user with few ratings near 0, and lets go as they add up.
    user_l2: float = 0.0
    user_bias_l2: float = 0.0
    #: The lowest and highest rating, to which `predict` clips. Training does not clip.
    rating_range: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        for name in ("num_items", "num_factors"):
            if (count := getattr(self, name)) < 1:
                raise ValueError(f"{name} must be at least 1, found {count}")
        for name in ("initial_scale", "item_l2", "user_l2", "user_bias_l2"):
            if not 0 <= (value := getattr(self, name)) < math.inf:
                raise ValueError(f"{name} must be finite and not negative, found {value}")
        if self.rating_range and not self.rating_range[0] < self.rating_range[1]:
            raise ValueError(f"rating_range must be (lowest, highest), found {self.rating_range}")

    def initial_globals(self, rng: np.random.Generator) -> Weights:
        weights = {"item_factors": self._draw(rng, self.num_items, self.num_factors)}
        if self.biases:
            weights["item_bias"] = np.zeros(self.num_items, np.float32)
        return weights

    def initial_locals(self, rng: np.random.Generator) -> Weights:
        weights = {"user_factors": self._draw(rng, self.num_factors)}
        if self.biases:
            weights["user_bias"] = np.zeros((), np.float32)
        return weights

    def predict(self, weights: Weights, x: Any) -> Array:
        items = self._checked(np.asarray(x))
        ratings = self._score(weights, items, weights["item_factors"][items])
        return ratings.clip(*self.rating_range) if self.rating_range else ratings

    def gradients(
        self, weights: Weights, batch: Batch, loss: Loss, names: Sequence[str]
    ) -> tuple[Array, Weights]:
        items, count = batch.x, len(batch.y)
        factors, user = weights["item_factors"].take(items, axis=0), weights["user_factors"]
        predictions = self._score(weights, items, factors)
        slope = loss.gradient(batch.y, predictions)
        gradients = {}
        if "user_factors" in names:
            gradients["user_factors"] = slope @ factors + self.user_l2 / count * user
        if "user_bias" in names:
            gradients["user_bias"] = slope.sum() + self.user_bias_l2 / count * weights["user_bias"]
        if "item_factors" in names:
            per_rating = slope[:, None] * user + self.item_l2 / count * factors
            gradients["item_factors"] = _by_item(weights["item_factors"], items, per_rating)
        if "item_bias" in names:
            gradients["item_bias"] = _by_item(weights["item_bias"], items, slope)
        return predictions, gradients

    def select_rows(self, batches: Sequence[Batch]) -> tuple[Rows, Sequence[Batch]]:
        # Epochs repeat the same batch objects, and each needs renumbering only once.
        distinct = {id(batch): batch for batch in batches}
        rated = [batch.x for batch in distinct.values()] or [np.empty(0, np.intp)]
        items, places = np.unique(self._checked(np.concatenate(rated)), return_inverse=True)
        spans = pairwise(accumulate(map(len, rated), initial=0))
        renumbered = {
            key: Batch(places[start:end], batch.y)
            for (key, batch), (start, end) in zip(distinct.items(), spans, strict=False)
        }
        rows = {"item_factors": items, "item_bias": items}
        return rows, [renumbered[id(batch)] for batch in batches]

    def _score(self, weights: Weights, items: Array, factors: Array) -> Array:
        ratings: Array = factors @ weights["user_factors"] + self.offset
        if self.biases:
            ratings += weights["item_bias"][items] + weights["user_bias"]
        return ratings

    def _draw(self, rng: np.random.Generator, *shape: int) -> Array:
        return rng.uniform(-self.initial_scale, self.initial_scale, shape).astype(np.float32)

    def _checked(self, items: Array) -> Array:
        if items.ndim != 1 or items.dtype.kind not in "iu":
            raise ValueError(
                f"x must be a vector of item numbers, found {items.dtype} of shape {items.shape}"
            )
        # NumPy would count a negative number from the end, and score some other item.
        if (unknown := items[(items < 0) | (items >= self.num_items)]).size:
            raise ValueError(
                f"item numbers must be from 0 to {self.num_items - 1}, found {unknown[0]}"
            )
        return items


def _by_item(table: Array, items: Array, per_rating: Array) -> Array:
    """Sum each rating's gradient into its item's row; an item may be in a batch twice."""
    gradient = np.zeros_like(table)
    np.add.at(gradient, items, per_rating.astype(table.dtype, copy=False))
    return gradient
