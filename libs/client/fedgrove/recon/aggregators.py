"""How a simulation combines the clients' deltas into the server's gradient.

Clients of weight 0 are left out beforehand, and an aggregator is never called without a delta.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedgrove.recon.deltas import Delta
from fedgrove.recon.model import Weights
from fedgrove.recon.stages import StageOutput
from fedgrove.recon.weighting import ClientWeighting, Weighting
from fedgrove_aggregation.operations.ranks import median_rows


class WeightedAggregationFactory(ABC):
    def initialize(self) -> Weights:
        return {}

    @abstractmethod
    def next(
        self, state: Weights, deltas: Sequence[Delta], weights: Sequence[float]
    ) -> StageOutput:
        """Return an array for each trainable global, changing no argument."""


class UnweightedAggregationFactory(ABC):
    def initialize(self) -> Weights:
        return {}

    @abstractmethod
    def next(self, state: Weights, deltas: Sequence[Delta]) -> StageOutput:
        """Return an array for each trainable global, changing no argument."""


AggregationFactory = WeightedAggregationFactory | UnweightedAggregationFactory


class MeanFactory(WeightedAggregationFactory):
    """sum(weight * delta) / sum(weight)."""

    def next(
        self, state: Weights, deltas: Sequence[Delta], weights: Sequence[float]
    ) -> StageOutput:
        return StageOutput(state, _mix(deltas, _shares(weights)), {})


class UnweightedMeanFactory(UnweightedAggregationFactory):
    """sum(delta) / count."""

    def next(self, state: Weights, deltas: Sequence[Delta]) -> StageOutput:
        return StageOutput(state, _mix(deltas, [1 / len(deltas)] * len(deltas)), {})


@dataclass(frozen=True)
class ClippingMeanFactory(WeightedAggregationFactory):
    """The weighted mean, once each delta as a whole is shrunk to an L2 norm of `clip_norm`."""

    clip_norm: float

    def __post_init__(self) -> None:
        if not 0 < self.clip_norm < math.inf:
            raise ValueError(f"clip_norm must be positive and finite, found {self.clip_norm}")

    def next(
        self, state: Weights, deltas: Sequence[Delta], weights: Sequence[float]
    ) -> StageOutput:
        scales = [self.clip_norm / max(_norm(delta), self.clip_norm) for delta in deltas]
        shares = [share * scale for share, scale in zip(_shares(weights), scales, strict=True)]
        clipped = sum(scale < 1 for scale in scales)
        return StageOutput(state, _mix(deltas, shares), {"clipped_count": clipped})


class MedianFactory(UnweightedAggregationFactory):
    """The median of each value. A row that most clients did not touch therefore stays put."""

    def next(self, state: Weights, deltas: Sequence[Delta]) -> StageOutput:
        medians = {}
        for name, change in deltas[0].items():
            values = np.stack([delta[name].dense().ravel() for delta in deltas])
            medians[name] = median_rows(values).mean(axis=0).reshape(change.shape)
        return StageOutput(state, medians, {})


def check_aggregator(
    aggregator: AggregationFactory | None, weighting: Weighting | None
) -> AggregationFactory:
    if aggregator is None:
        return MeanFactory()
    if not isinstance(aggregator, AggregationFactory):
        raise TypeError(
            "model_aggregator_factory must be an instance of WeightedAggregationFactory or "
            f"UnweightedAggregationFactory, found {aggregator!r}"
        )
    unweighted = isinstance(aggregator, UnweightedAggregationFactory)
    if unweighted and weighting is not ClientWeighting.UNIFORM:
        raise ValueError(
            "client_weighting must be ClientWeighting.UNIFORM with the unweighted "
            f"model_aggregator_factory {type(aggregator).__name__}, found {weighting}"
        )
    return aggregator


def _shares(weights: Sequence[float]) -> list[float]:
    total = math.fsum(weights)
    return [weight / total for weight in weights]


def _norm(delta: Delta) -> float:
    return math.hypot(*(np.linalg.norm(change.values) for change in delta.values()))


def _mix(deltas: Sequence[Delta], shares: Sequence[float]) -> Weights:
    totals = {name: np.zeros(change.shape) for name, change in deltas[0].items()}
    for delta, share in zip(deltas, shares, strict=True):
        for name, change in delta.items():
            change.add_to(totals[name], share)
    return totals
