"""Federated Reconstruction at a real site, whose server is a `fedopt` branch."""

from collections.abc import Mapping
from typing import Any
from uuid import UUID

from fedgrove.archives import named_arrays
from fedgrove.client import Client
from fedgrove.errors import ResultExpired
from fedgrove.recon.aggregators import (
    AggregationFactory,
    MeanFactory,
    UnweightedMeanFactory,
    check_aggregator,
)
from fedgrove.recon.batches import Dataset
from fedgrove.recon.client_work import ClientWork, client_rng
from fedgrove.recon.distributors import DistributionProcess, is_broadcast
from fedgrove.recon.losses import LossFn
from fedgrove.recon.metrics import MetricsAggregator, MetricsFn, sum_then_finalize
from fedgrove.recon.model import ModelFn, Weights
from fedgrove.recon.optimizers import CLIENT_SGD
from fedgrove.recon.splits import DatasetSplitFn
from fedgrove.recon.weighting import Weighting
from fedgrove_aggregation.optimizers import Optimizer, build_optimizer
from fedgrove_schema.leaf_api import ResultInfo
from fedgrove_schema.services import SERVICE, FedOpt


def join_fed_recon(
    client: Client,
    model_fn: ModelFn,
    *,
    loss_fn: LossFn,
    metrics_fn: MetricsFn | None = None,
    server_optimizer_fn: Optimizer | None = None,
    client_optimizer_fn: Optimizer = CLIENT_SGD,
    reconstruction_optimizer_fn: Optimizer = CLIENT_SGD,
    dataset_split_fn: DatasetSplitFn | None = None,
    client_weighting: Weighting | None = None,
    model_distributor: DistributionProcess | None = None,
    model_aggregator_factory: AggregationFactory | None = None,
    metrics_aggregator: MetricsAggregator | None = sum_then_finalize,
    initial_weights: Mapping[str, Any] | None = None,
    seed: int = 0,
    client_index: int | None = None,
    timeout: float | None = None,
) -> ReconstructionLeaf:
    """Join the branch's run, and return a leaf that holds its current globals.

    A run that has no globals yet spends its first round on the leaves' initial ones, so this waits
    for the other sites. The arguments are those of `build_fed_recon`, and:

    Args:
        client: The leaf's connection.
        server_optimizer_fn: If given, the branch's `server_optimizer` must be this one.
        initial_weights: The globals that a new run starts from; by default those of `seed`.
        seed: The same at every site.
        client_index: Picks this site's random numbers: those of that client of a simulation. By
            default they follow from the leaf's id.
        timeout: Seconds to wait for the globals.

    Raises:
        ValueError: The branch is not `fedopt`, or only a simulation can honour an argument.
    """
    _refuse_simulation_only(model_distributor, model_aggregator_factory, metrics_aggregator)
    check_aggregator(model_aggregator_factory, client_weighting)
    work = ClientWork(
        model_fn,
        loss_fn=loss_fn,
        metrics_fn=metrics_fn,
        client_optimizer_fn=client_optimizer_fn,
        reconstruction_optimizer_fn=reconstruction_optimizer_fn,
        dataset_split_fn=dataset_split_fn,
        client_weighting=client_weighting,
    )
    if initial_weights is None:
        initial_weights = work.blueprint.initial_globals(seed)
    initial = work.blueprint.conform(initial_weights, "initial_weights")
    _check_branch(client, server_optimizer_fn)
    index = UUID(client.leaf_id).int if client_index is None else client_index
    return ReconstructionLeaf(client, work, initial, seed, index, timeout)


class ReconstructionLeaf:
    """One site of a run. Between rounds it holds the globals, and nothing of its own."""

    def __init__(
        self,
        client: Client,
        work: ClientWork,
        initial: Weights,
        seed: int,
        index: int,
        timeout: float | None,
    ) -> None:
        self._client, self._work, self._seed, self._index = client, work, seed, index
        self._frozen = [name for name in initial if name not in work.blueprint.trainable_globals]
        try:
            latest = client.latest(timeout=timeout)
        except ResultExpired:
            # The server still has the model. With no weight, an upload only asks for it.
            self._exchange(initial, 0, timeout)
        else:
            if latest is None:
                self._exchange(initial, 1, timeout)
            else:
                self._take(named_arrays(latest))

    @property
    def rounds(self) -> int:
        """The rounds of training behind these globals, whether or not this site was in them."""
        return self._result.round - 1

    def get_model_weights(self) -> Weights:
        """Return a copy of the globals."""
        return {name: value.copy() for name, value in self._weights.items()}

    def next(self, dataset: Dataset, *, timeout: float | None = None) -> dict[str, Any]:
        """Take part in one round, and return this site's metrics, which are not sent anywhere."""
        rng = client_rng(self._seed, self.rounds, self._index)
        update = self._work.train(self._weights, dataset, rng)
        final = self.get_model_weights()
        if update.weight:
            for name, change in update.delta.items():
                change.add_to(final[name], -1)
        self._exchange(final, update.weight, timeout)
        return {
            "client_work": {
                "train": update.tally.finalize(),
                "non_finite_clients": int(update.diverged),
            },
            "finalizer": {"skipped": self._result.skipped, "stale": self._result.stale},
        }

    def evaluate(self, dataset: Dataset) -> dict[str, Any]:
        """Score the current globals as `build_fed_recon_eval` does. Nothing is sent."""
        rng = client_rng(self._seed, self.rounds, self._index)
        tally = self._work.evaluate(self._weights, dataset, rng)
        return {"client_work": {"eval": tally.finalize()}}

    def _exchange(self, weights: Weights, weight: float, timeout: float | None) -> None:
        self._take(self._client.exchange(weights, weight, timeout=timeout, buffers=self._frozen))

    def _take(self, weights: Weights) -> None:
        assert self._client.last_result
        self._weights = self._work.blueprint.conform(weights, "the run's result")
        self._result: ResultInfo = self._client.last_result


def _refuse_simulation_only(
    distributor: DistributionProcess | None,
    aggregator: AggregationFactory | None,
    metrics_aggregator: MetricsAggregator | None,
) -> None:
    refusals = [
        (
            "model_distributor",
            distributor is not None and not is_broadcast(distributor),
            "a branch sends every leaf its result as it is",
        ),
        (
            "model_aggregator_factory",
            aggregator is not None and type(aggregator) not in (MeanFactory, UnweightedMeanFactory),
            "a fedopt branch takes the weighted mean",
        ),
        (
            "metrics_aggregator",
            metrics_aggregator not in (None, sum_then_finalize),
            "a leaf sees only its own metrics",
        ),
    ]
    for argument, refused, reason in refusals:
        if refused:
            raise ValueError(f"{argument} works only in a simulation, as {reason}; leave it out")


def _check_branch(client: Client, optimizer: Optimizer | None) -> None:
    service = SERVICE.validate_python(client.get_branch_config()["service"])
    if not isinstance(service, FedOpt):
        raise ValueError(
            f"the branch's service must be 'fedopt', found {service.current!r}; the default server "
            "of build_fed_recon is the server_optimizer sgd with a learning_rate of 1"
        )
    if optimizer is not None and optimizer != build_optimizer(service.server_optimizer):
        raise ValueError(
            f"server_optimizer_fn must be the branch's server_optimizer "
            f"({service.server_optimizer}), found {optimizer}; only an operator can change that"
        )
