"""Federated Reconstruction: federate a model's globals, while each client rebuilds its locals.

PyTorch modules and losses are adapted by `fedgrove.recon.pytorch`, which needs the `torch` extra.
"""

from fedgrove.recon.aggregators import (
    ClippingMeanFactory,
    MeanFactory,
    MedianFactory,
    UnweightedAggregationFactory,
    UnweightedMeanFactory,
    WeightedAggregationFactory,
)
from fedgrove.recon.batches import Batch, in_batches
from fedgrove.recon.deltas import Change, Delta
from fedgrove.recon.distributors import DistributionProcess, build_broadcast_process
from fedgrove.recon.evaluation import build_fed_recon_eval
from fedgrove.recon.factorization import MatrixFactorization
from fedgrove.recon.leaf import ReconstructionLeaf, join_fed_recon
from fedgrove.recon.losses import Huber, Loss, MeanSquaredError
from fedgrove.recon.metrics import (
    MeanMetric,
    Metric,
    rating_accuracy,
    root_mean_squared_error,
    sum_then_finalize,
)
from fedgrove.recon.model import ReconstructionModel, Weights
from fedgrove.recon.optimizers import build_adagrad, build_adam, build_sgdm, build_yogi
from fedgrove.recon.prediction import PersonalModel, reconstruct
from fedgrove.recon.process import LearningProcess, LearningProcessOutput
from fedgrove.recon.splits import DatasetSplitFn, build_dataset_split_fn
from fedgrove.recon.stages import StageOutput
from fedgrove.recon.state import LearningState
from fedgrove.recon.training import build_fed_recon
from fedgrove.recon.weighting import ClientWeighting
from fedgrove_aggregation.optimizers import Optimizer

__all__ = [
    "Batch",
    "Change",
    "ClientWeighting",
    "ClippingMeanFactory",
    "DatasetSplitFn",
    "Delta",
    "DistributionProcess",
    "Huber",
    "LearningProcess",
    "LearningProcessOutput",
    "LearningState",
    "Loss",
    "MatrixFactorization",
    "MeanFactory",
    "MeanMetric",
    "MeanSquaredError",
    "MedianFactory",
    "Metric",
    "Optimizer",
    "PersonalModel",
    "ReconstructionLeaf",
    "ReconstructionModel",
    "StageOutput",
    "UnweightedAggregationFactory",
    "UnweightedMeanFactory",
    "WeightedAggregationFactory",
    "Weights",
    "build_adagrad",
    "build_adam",
    "build_broadcast_process",
    "build_dataset_split_fn",
    "build_fed_recon",
    "build_fed_recon_eval",
    "build_sgdm",
    "build_yogi",
    "in_batches",
    "join_fed_recon",
    "rating_accuracy",
    "reconstruct",
    "root_mean_squared_error",
    "sum_then_finalize",
]
