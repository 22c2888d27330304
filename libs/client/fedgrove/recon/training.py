"""Federated Reconstruction (Singhal et al. 2021, arXiv 2102.03448), simulated in one process."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fedgrove.recon.aggregators import (
    AggregationFactory,
    UnweightedAggregationFactory,
    check_aggregator,
)
from fedgrove.recon.batches import Dataset
from fedgrove.recon.client_work import ClientUpdate, ClientWork, client_rng
from fedgrove.recon.distributors import DistributionProcess
from fedgrove.recon.losses import LossFn
from fedgrove.recon.metrics import MetricsAggregator, MetricsFn, sum_then_finalize
from fedgrove.recon.model import ModelFn, Weights
from fedgrove.recon.optimizers import CLIENT_SGD, SERVER_SGD, check_optimizer
from fedgrove.recon.process import LearningProcess, LearningProcessOutput
from fedgrove.recon.splits import DatasetSplitFn
from fedgrove.recon.stages import StageOutput
from fedgrove.recon.state import LearningState
from fedgrove.recon.weighting import Weighting
from fedgrove_aggregation.optimizers import Optimizer, initial_slots


def build_fed_recon(
    model_fn: ModelFn,
    *,
    loss_fn: LossFn,
    metrics_fn: MetricsFn | None = None,
    server_optimizer_fn: Optimizer = SERVER_SGD,
    client_optimizer_fn: Optimizer = CLIENT_SGD,
    reconstruction_optimizer_fn: Optimizer = CLIENT_SGD,
    dataset_split_fn: DatasetSplitFn | None = None,
    client_weighting: Weighting | None = None,
    model_distributor: DistributionProcess | None = None,
    model_aggregator_factory: AggregationFactory | None = None,
    metrics_aggregator: MetricsAggregator | None = sum_then_finalize,
) -> LearningProcess:
    """Return a process that trains a model's globals, and keeps nothing about any client.

    In a round each client rebuilds its locals from its support batches, trains the globals on its
    query batches, and reports initial less final. The server takes the aggregate as a gradient.

    Args:
        model_fn: Builds a new `ReconstructionModel` on each call.
        loss_fn: Returns the loss of both stages. The reported loss is a mean over query examples.
        metrics_fn: Returns a list of metrics, which see each query batch before its step.
        server_optimizer_fn: Applies the aggregate to the globals.
        client_optimizer_fn: Trains the globals at a client, afresh each round.
        reconstruction_optimizer_fn: Trains the locals, afresh each round.
        dataset_split_fn: Turns a client's batches into support and query; by default alternately.
        client_weighting: A `ClientWeighting`, or a function of a client's unfinalized metrics; by
            default its number of query examples.
        model_distributor: Sends the globals to the clients; by default unchanged.
        model_aggregator_factory: Combines the clients' deltas; by default into their mean.
        metrics_aggregator: Builds the function that combines the clients' unfinalized metrics.

    Raises:
        TypeError: An argument, or what it returns, is of the wrong type.
        ValueError: An unweighted aggregator has a weighting other than `UNIFORM`, two metrics share
            a name, `model_fn` reuses a model, or a variable is both global and local.
    """
    check_optimizer("server_optimizer_fn", server_optimizer_fn)
    aggregator = check_aggregator(model_aggregator_factory, client_weighting)
    work = ClientWork(
        model_fn,
        loss_fn=loss_fn,
        metrics_fn=metrics_fn,
        client_optimizer_fn=client_optimizer_fn,
        reconstruction_optimizer_fn=reconstruction_optimizer_fn,
        dataset_split_fn=dataset_split_fn,
        client_weighting=client_weighting,
    )
    return _Training(work, model_distributor, metrics_aggregator, aggregator, server_optimizer_fn)


class _Training(LearningProcess):
    def __init__(
        self,
        work: ClientWork,
        distributor: DistributionProcess | None,
        metrics_aggregator: MetricsAggregator | None,
        aggregator: AggregationFactory,
        optimizer: Optimizer,
    ) -> None:
        super().__init__(work, distributor, metrics_aggregator)
        self._aggregator = aggregator
        self._optimizer = optimizer

    def initialize(self, seed: int = 0) -> LearningState:
        state = super().initialize(seed)
        optimizer = {}
        for name in self._work.blueprint.trainable_globals:
            unrounded = state.global_model_weights[name].astype(np.float64)
            optimizer[name] = (unrounded, *initial_slots(self._optimizer, unrounded))
        return replace(state, optimizer=optimizer, aggregator=self._aggregator.initialize())

    def set_model_weights(self, state: LearningState, weights: Mapping[str, Any]) -> LearningState:
        state = super().set_model_weights(state, weights)
        optimizer = {
            name: (state.global_model_weights[name].astype(np.float64), *slots[1:])
            for name, slots in state.optimizer.items()
        }
        return replace(state, optimizer=optimizer)

    def next(self, state: LearningState, client_data: Iterable[Dataset]) -> LearningProcessOutput:
        self._check_resumable(state)
        sent = self._distribute(state)
        updates = [
            self._work.train(sent.result, dataset, client_rng(state.seed, state.rounds, index))
            for index, dataset in enumerate(client_data)
        ]
        state = replace(state, rounds=state.rounds + 1, distributor=sent.state)
        counted = [update for update in updates if update.weight]
        stepped, measurements = None, {}
        if counted:
            with np.errstate(over="ignore", invalid="ignore"):
                aggregate = self._aggregate(state, counted)
                stepped, measurements = self._step(state, aggregate), aggregate.measurements
        metrics = {
            "distributor": sent.measurements,
            "client_work": {
                "train": self._combine_metrics([update.tally.sums for update in updates]),
                "non_finite_clients": sum(update.diverged for update in updates),
            },
            "aggregator": measurements,
            "finalizer": {
                "total_weight": sum(update.weight for update in updates),
                "update_non_finite": bool(counted) and stepped is None,
                "skipped": stepped is None,
            },
        }
        return LearningProcessOutput(stepped or state, metrics)

    def _check_resumable(self, state: LearningState) -> None:
        names, count = self._work.blueprint.trainable_globals, 1 + len(self._optimizer.initial)
        if {name: len(s) for name, s in state.optimizer.items()} != dict.fromkeys(names, count):
            raise ValueError(
                "state must come from a training process with this model and server_optimizer_fn; "
                "to keep only its weights, pass them to set_model_weights on a new state"
            )

    def _aggregate(self, state: LearningState, updates: Sequence[ClientUpdate]) -> StageOutput:
        deltas = [update.delta for update in updates]
        if isinstance(self._aggregator, UnweightedAggregationFactory):
            return self._aggregator.next(state.aggregator, deltas)
        weights = [update.weight for update in updates]
        return self._aggregator.next(state.aggregator, deltas, weights)

    def _step(self, state: LearningState, aggregate: StageOutput) -> LearningState | None:
        """Apply the aggregate as a `fedopt` branch does; None if the outcome is not finite."""
        weights: Weights = dict(state.global_model_weights)
        optimizer = {}
        for name, (unrounded, *memory) in state.optimizer.items():
            gradient = np.asarray(aggregate.result[name], np.float64)
            if gradient.shape != unrounded.shape:
                raise ValueError(
                    f"model_aggregator_factory must give {name!r} the shape {unrounded.shape}, "
                    f"found {gradient.shape}"
                )
            moved, slots = self._optimizer.update(unrounded, gradient, (*memory,), state.steps + 1)
            optimizer[name] = tuple(np.asarray(part) for part in (moved, *slots))
            weights[name] = np.array(moved, weights[name].dtype)
            if not all(np.isfinite(part).all() for part in (weights[name], *slots)):
                return None
        return replace(
            state,
            global_model_weights=weights,
            steps=state.steps + 1,
            optimizer=optimizer,
            aggregator=aggregate.state,
        )
