"""Metrics, kept as sums until the end so that they can be added across batches and clients."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np

from fedgrove.recon.losses import Loss, errors
from fedgrove_schema.layout import Array

#: Each metric's sums, by its name. `loss` is (total, examples) and `num_examples` is a scalar.
type Unfinalized = dict[str, Array]
type Finalizers = Mapping[str, Callable[[Array], Any]]
type CombineMetrics = Callable[[Sequence[Unfinalized]], dict[str, Any]]
#: Takes the finalizers and the sums of no examples, which show every metric's shape.
type MetricsAggregator = Callable[[Finalizers, Unfinalized], CombineMetrics]


@runtime_checkable
class Metric(Protocol):
    @property
    def name(self) -> str: ...

    def zeros(self) -> Array:
        """Return the sums of no examples."""

    def measure(self, y: Array, predictions: Array) -> Array:
        """Return the sums of one batch."""

    def finalize(self, sums: Array) -> Any:
        """Return the metric's value."""


type MetricsFn = Callable[[], Sequence[Metric]]


def _mean(sums: Array) -> float:
    """Return the mean. With no examples it is NaN, because 0 would read as a perfect loss."""
    total, count = sums
    return float(total / count) if count else math.nan


@dataclass(frozen=True)
class MeanMetric:
    """The mean, over all examples, of `score(y, predictions)`, which gives a value for each."""

    name: str
    score: Callable[[Array, Array], Array]
    #: Applied to the mean once all clients are in it.
    then: Callable[[float], float] = float

    def zeros(self) -> Array:
        return np.zeros(2)

    def measure(self, y: Array, predictions: Array) -> Array:
        scores = np.asarray(self.score(y, predictions), np.float64)
        if scores.shape[:1] != (len(y),):
            raise ValueError(
                f"the score of metric {self.name!r} must give a value for each of the "
                f"{len(y)} examples, found shape {scores.shape}"
            )
        return np.array([scores.sum(), scores.size])

    def finalize(self, sums: Array) -> float:
        return self.then(_mean(sums))


def root_mean_squared_error(name: str = "rmse") -> Metric:
    return MeanMetric(name, lambda y, predictions: np.square(errors(y, predictions)), math.sqrt)


def rating_accuracy(tolerance: float = 0.5, name: str = "accuracy") -> Metric:
    """The fraction of predictions that are within `tolerance` of their label."""
    return MeanMetric(name, lambda y, predictions: np.abs(errors(y, predictions)) <= tolerance)


def sum_then_finalize(finalizers: Finalizers, zeros: Unfinalized) -> CombineMetrics:
    """Add up the clients' sums and finalize once, as if one client held every example."""

    def combine(clients: Sequence[Unfinalized]) -> dict[str, Any]:
        return {
            name: finalize(sum((client[name] for client in clients), zeros[name]))
            for name, finalize in finalizers.items()
        }

    return combine


class Tally:
    """One client's running sums: the loss, the number of examples and the caller's metrics."""

    def __init__(self, loss: Loss, metrics: Sequence[Metric]) -> None:
        self._loss = loss
        self._metrics = metrics
        self.sums: Unfinalized = {"loss": np.zeros(2), "num_examples": np.zeros((), np.int64)}
        self.finalizers: dict[str, Callable[[Array], Any]] = {"loss": _mean, "num_examples": int}
        for metric in metrics:
            if metric.name in self.sums:
                raise ValueError(
                    "metrics_fn must give each metric its own name, other than 'loss' and "
                    f"'num_examples', found {metric.name!r} twice"
                )
            self.sums[metric.name] = np.array(metric.zeros(), np.float64)
            self.finalizers[metric.name] = metric.finalize

    def add(self, y: Array, predictions: Array) -> None:
        self.sums["loss"] += (self._loss.value(y, predictions) * len(y), len(y))
        self.sums["num_examples"] += len(y)
        for metric in self._metrics:
            self.sums[metric.name] += metric.measure(y, predictions)

    def finalize(self) -> dict[str, Any]:
        return {name: finalize(self.sums[name]) for name, finalize in self.finalizers.items()}
