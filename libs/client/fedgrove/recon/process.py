"""What training and evaluation share: a state goes in, and a new one comes out with metrics."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from fedgrove.recon.batches import Dataset
from fedgrove.recon.client_work import ClientWork
from fedgrove.recon.distributors import DistributionProcess, build_broadcast_process
from fedgrove.recon.metrics import MetricsAggregator, sum_then_finalize
from fedgrove.recon.model import Weights
from fedgrove.recon.stages import StageOutput
from fedgrove.recon.state import LearningState


class LearningProcessOutput(NamedTuple):
    state: LearningState
    metrics: dict[str, Any]


class LearningProcess(ABC):
    def __init__(
        self,
        work: ClientWork,
        distributor: DistributionProcess | None,
        metrics_aggregator: MetricsAggregator | None,
    ) -> None:
        if distributor is not None and not isinstance(distributor, DistributionProcess):
            raise TypeError(
                "model_distributor must be a DistributionProcess, "
                f"found {type(distributor).__name__}"
            )
        self._work = work
        self._distributor = distributor or build_broadcast_process()
        self._combine_metrics = (metrics_aggregator or sum_then_finalize)(
            work.empty_tally.finalizers, work.empty_tally.sums
        )

    def initialize(self, seed: int = 0) -> LearningState:
        """Return the state before any round. `seed` fixes the globals and every client's draws."""
        return LearningState(
            self._work.blueprint.initial_globals(seed),
            operator.index(seed),
            distributor=self._distributor.initialize(),
        )

    @abstractmethod
    def next(self, state: LearningState, client_data: Iterable[Dataset]) -> LearningProcessOutput:
        """Run one round on `client_data`, which has a dataset for each client that takes part."""

    def get_model_weights(self, state: LearningState) -> Weights:
        """Return a copy of the globals."""
        return self._work.blueprint.conform(state.global_model_weights, "the state's weights")

    def set_model_weights(self, state: LearningState, weights: Mapping[str, Any]) -> LearningState:
        """Return `state` with other globals, and all else as it was."""
        return replace(state, global_model_weights=self._work.blueprint.conform(weights, "weights"))

    def _distribute(self, state: LearningState) -> StageOutput:
        sent = self._distributor.next(state.distributor, self.get_model_weights(state))
        received = self._work.blueprint.conform(sent.result, "model_distributor's result")
        return sent._replace(result=received)
