"""What one client does in one round. A simulation and a real leaf both run this."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fedgrove.recon.batches import Batch, Dataset, read_batches
from fedgrove.recon.blueprint import Blueprint
from fedgrove.recon.deltas import Change, Delta
from fedgrove.recon.descent import Variables, descend
from fedgrove.recon.losses import Loss, LossFn
from fedgrove.recon.metrics import Metric, MetricsFn, Tally
from fedgrove.recon.model import ModelFn, ReconstructionModel, Rows, Weights
from fedgrove.recon.optimizers import CLIENT_SGD, check_optimizer
from fedgrove.recon.splits import DatasetSplitFn, build_dataset_split_fn
from fedgrove.recon.weighting import Weighting, check_weighting, weigh
from fedgrove_aggregation.optimizers import Optimizer


@dataclass(frozen=True)
class ClientUpdate:
    delta: Delta
    #: 0 if the client diverged. A delta of weight 0 is to be ignored.
    weight: float
    tally: Tally
    diverged: bool


class Reconstruction(NamedTuple):
    """A client that has rebuilt its locals. `variables` holds only `rows` of the global tables."""

    model: ReconstructionModel
    loss: Loss
    variables: Variables
    rows: Rows
    query: Sequence[Batch]


def client_rng(seed: int, round_number: int, client_index: int) -> np.random.Generator:
    """Return a stream that depends on no other client, so that any process can draw it."""
    return np.random.default_rng(
        np.random.SeedSequence(seed, spawn_key=(round_number, client_index))
    )


class ClientWork:
    def __init__(
        self,
        model_fn: ModelFn,
        *,
        loss_fn: LossFn,
        reconstruction_optimizer_fn: Optimizer,
        metrics_fn: MetricsFn | None = None,
        client_optimizer_fn: Optimizer = CLIENT_SGD,
        dataset_split_fn: DatasetSplitFn | None = None,
        client_weighting: Weighting | None = None,
    ) -> None:
        _check_loss_fn(loss_fn)
        _check_metrics_fn(metrics_fn)
        check_optimizer("client_optimizer_fn", client_optimizer_fn)
        check_optimizer("reconstruction_optimizer_fn", reconstruction_optimizer_fn)
        self.blueprint = Blueprint(model_fn)
        self._loss_fn = loss_fn
        self._metrics_fn = metrics_fn
        self._client_optimizer = client_optimizer_fn
        self._reconstruction_optimizer = reconstruction_optimizer_fn
        self._split = dataset_split_fn or build_dataset_split_fn(split_dataset=True)
        self._weighting = check_weighting(client_weighting)
        self.empty_tally = self._new_tally(loss_fn())

    def train(self, weights: Weights, dataset: Dataset, rng: np.random.Generator) -> ClientUpdate:
        """Rebuild the locals on the support batches, then train the globals on the query ones."""
        names = self.blueprint.trainable_globals
        with self.reconstruct(weights, dataset, rng) as (model, loss, variables, rows, query):
            tally = self._new_tally(loss)
            descend(model, variables, names, query, loss, self._client_optimizer, tally.add)
            delta = {}
            for name in names:
                where = rows.get(name, ...)
                values = np.subtract(weights[name][where], variables[name], dtype=np.float64)
                delta[name] = Change(weights[name].shape, where, values)
        diverged = not all(np.isfinite(change.values).all() for change in delta.values())
        weight = 0.0 if diverged else weigh(self._weighting, tally.sums)
        return ClientUpdate(delta, weight, tally, diverged)

    def evaluate(self, weights: Weights, dataset: Dataset, rng: np.random.Generator) -> Tally:
        """Rebuild the locals on the support batches, then only predict the query ones."""
        with self.reconstruct(weights, dataset, rng) as client:
            tally = self._new_tally(client.loss)
            for x, y in client.query:
                tally.add(y, client.model.predict(client.variables, x))
        return tally

    @contextmanager
    def reconstruct(
        self, weights: Weights, dataset: Dataset, rng: np.random.Generator
    ) -> Iterator[Reconstruction]:
        # Divergence is an outcome that the caller reports, so NumPy need not warn of it.
        with self.blueprint.fresh(rng) as model, np.errstate(over="ignore", invalid="ignore"):
            # Read inside the scope, so that a loader's own shuffling follows the seed too.
            support, query = map(read_batches, self._split(read_batches(dataset)))
            rows, batches = model.select_rows(support + query)
            variables = Variables()
            for name, value in weights.items():
                variables[name] = value[rows[name]] if name in rows else value.copy()
            for name, value in model.initial_locals(rng).items():
                variables[name] = np.array(value)
            loss, names, cut = self._loss_fn(), self.blueprint.trainable_locals, len(support)
            descend(model, variables, names, batches[:cut], loss, self._reconstruction_optimizer)
            yield Reconstruction(model, loss, variables, rows, batches[cut:])

    def _new_tally(self, loss: Loss) -> Tally:
        return Tally(loss, self._metrics_fn() if self._metrics_fn else ())


def _check_loss_fn(loss_fn: LossFn) -> None:
    if not callable(loss_fn):
        raise TypeError(f"loss_fn must be a function that returns a loss, found {loss_fn!r}")
    if not isinstance(loss := loss_fn(), Loss):
        raise TypeError(
            f"loss_fn must return a Loss, found {type(loss).__name__}; "
            "a PyTorch loss goes in fedgrove.recon.pytorch.TorchLoss"
        )


def _check_metrics_fn(metrics_fn: MetricsFn | None) -> None:
    if metrics_fn is None:
        return
    if not callable(metrics_fn):
        raise TypeError(f"metrics_fn must be a function that returns a list, found {metrics_fn!r}")
    metrics = metrics_fn()
    if not isinstance(metrics, Sequence) or not all(isinstance(one, Metric) for one in metrics):
        raise TypeError(f"metrics_fn must return a list of Metrics, found {metrics!r}")
