"""Serving one user, who need never have taken part in training."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedgrove.recon.batches import Dataset
from fedgrove.recon.client_work import ClientWork
from fedgrove.recon.losses import LossFn
from fedgrove.recon.model import ModelFn, ReconstructionModel, Weights
from fedgrove.recon.optimizers import CLIENT_SGD
from fedgrove.recon.splits import DatasetSplitFn, build_dataset_split_fn
from fedgrove_aggregation.optimizers import Optimizer
from fedgrove_schema.layout import Array


@dataclass(frozen=True, eq=False)
class PersonalModel:
    model: ReconstructionModel
    global_weights: Weights
    local_weights: Weights

    def predict(self, x: Any) -> Array:
        return self.model.predict(self.global_weights | self.local_weights, x)


def reconstruct(
    model_fn: ModelFn,
    weights: Mapping[str, Any],
    dataset: Dataset,
    *,
    loss_fn: LossFn,
    reconstruction_optimizer_fn: Optimizer = CLIENT_SGD,
    dataset_split_fn: DatasetSplitFn | None = None,
    seed: int = 0,
) -> PersonalModel:
    """Rebuild one user's locals from `dataset`, under the trained globals `weights`.

    There is nothing to hold out here, so by default every batch is used, once. With a
    `dataset_split_fn`, its support is.
    """
    work = ClientWork(
        model_fn,
        loss_fn=loss_fn,
        reconstruction_optimizer_fn=reconstruction_optimizer_fn,
        dataset_split_fn=dataset_split_fn or build_dataset_split_fn(),
    )
    shared = work.blueprint.conform(weights, "weights")
    with work.reconstruct(shared, dataset, np.random.default_rng(seed)) as client:
        private = {name: value for name, value in client.variables.items() if name not in shared}
        # Running statistics follow the user's data, and the locals were fitted with those.
        for name in client.model.frozen & (shared.keys() - client.rows.keys()):
            shared[name] = client.variables[name]
    for name in work.blueprint.trainable_locals:
        if not np.isfinite(private[name]).all():
            raise FloatingPointError(
                f"reconstruction left {name!r} not finite; check the data for NaN, "
                "or lower the rate of reconstruction_optimizer_fn"
            )
    return PersonalModel(client.model, shared, private)
