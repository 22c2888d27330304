"""Scoring globals on clients that may never have trained them."""

from collections.abc import Iterable
from dataclasses import replace

from fedgrove.recon.batches import Dataset
from fedgrove.recon.client_work import ClientWork, client_rng
from fedgrove.recon.distributors import DistributionProcess
from fedgrove.recon.losses import LossFn
from fedgrove.recon.metrics import MetricsAggregator, MetricsFn, sum_then_finalize
from fedgrove.recon.model import ModelFn
from fedgrove.recon.optimizers import CLIENT_SGD
from fedgrove.recon.process import LearningProcess, LearningProcessOutput
from fedgrove.recon.splits import DatasetSplitFn
from fedgrove.recon.state import LearningState
from fedgrove_aggregation.optimizers import Optimizer


def build_fed_recon_eval(
    model_fn: ModelFn,
    *,
    loss_fn: LossFn,
    metrics_fn: MetricsFn | None = None,
    reconstruction_optimizer_fn: Optimizer = CLIENT_SGD,
    dataset_split_fn: DatasetSplitFn | None = None,
    model_distributor: DistributionProcess | None = None,
    metrics_aggregator: MetricsAggregator | None = sum_then_finalize,
) -> LearningProcess:
    """Return a process whose clients rebuild their locals, and then only predict their query.

    The arguments are those of `build_fed_recon`. `set_model_weights` gives it the globals to score.
    """
    work = ClientWork(
        model_fn,
        loss_fn=loss_fn,
        metrics_fn=metrics_fn,
        reconstruction_optimizer_fn=reconstruction_optimizer_fn,
        dataset_split_fn=dataset_split_fn,
    )
    return _Evaluation(work, model_distributor, metrics_aggregator)


class _Evaluation(LearningProcess):
    def next(self, state: LearningState, client_data: Iterable[Dataset]) -> LearningProcessOutput:
        sent = self._distribute(state)
        tallies = [
            self._work.evaluate(sent.result, dataset, client_rng(state.seed, state.rounds, index))
            for index, dataset in enumerate(client_data)
        ]
        metrics = {
            "distributor": sent.measurements,
            "client_work": {"eval": self._combine_metrics([tally.sums for tally in tallies])},
        }
        state = replace(state, rounds=state.rounds + 1, distributor=sent.state)
        return LearningProcessOutput(state, metrics)
