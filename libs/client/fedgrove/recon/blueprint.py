"""A checked `model_fn`: it builds fresh models, and knows the layout of their variables."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from fedgrove.recon.model import GLOBAL_GENERATOR, ModelFn, ReconstructionModel, Weights


class Blueprint:
    def __init__(self, model_fn: ModelFn) -> None:
        if isinstance(model_fn, ReconstructionModel) or not callable(model_fn):
            raise TypeError(
                f"model_fn must be a function that builds a model, found {type(model_fn).__name__}"
            )
        self._model_fn = model_fn
        with GLOBAL_GENERATOR:  # The first build is unseeded, because only a model can seed it.
            self._first = self._build()
        rng = np.random.default_rng(0)
        with self.fresh(rng) as model:
            shared, private = _arrays(model.initial_globals(rng)), model.initial_locals(rng)
        _check_variables(shared, _arrays(private), model.frozen)
        self._layout = {name: (value.shape, value.dtype) for name, value in shared.items()}
        self.trainable_globals = tuple(name for name in shared if name not in model.frozen)
        self.trainable_locals = tuple(name for name in private if name not in model.frozen)

    @contextmanager
    def fresh(self, rng: np.random.Generator) -> Iterator[ReconstructionModel]:
        """Build a model. Inside the scope, all of its randomness follows from `rng`."""
        with self._first.seeded(rng):
            model = self._build()
            if model.is_same(self._first):
                raise ValueError(
                    "model_fn must build a new model on each call, found the same one twice; "
                    "construct it inside the function"
                )
            yield model

    def initial_globals(self, seed: int) -> Weights:
        if seed < 0:
            raise ValueError(f"seed must not be negative, found {seed}")
        rng = np.random.default_rng(seed)
        with self.fresh(rng) as model:
            return self.conform(model.initial_globals(rng), "the initial globals")

    def conform(self, weights: Mapping[str, Any], what: str) -> Weights:
        """Return a copy of `weights` in the model's order and dtypes, if they are its globals."""
        if not isinstance(weights, Mapping):
            raise TypeError(f"{what} must map names to arrays, found {type(weights).__name__}")
        if weights.keys() != self._layout.keys():
            raise ValueError(
                f"{what} must be the model's globals {list(self._layout)}, found {list(weights)}"
            )
        copy = {}
        for name, (shape, dtype) in self._layout.items():
            copy[name] = value = np.asarray(weights[name]).astype(dtype)
            if value.shape != shape:
                raise ValueError(f"{name!r} in {what} must have shape {shape}, found {value.shape}")
            if name in self.trainable_globals and not np.isfinite(value).all():
                raise ValueError(f"{name!r} in {what} must be finite, found NaN or infinity")
        return copy

    def _build(self) -> ReconstructionModel:
        model = self._model_fn()
        if not isinstance(model, ReconstructionModel):
            raise TypeError(
                f"model_fn must return a ReconstructionModel, found {type(model).__name__}; "
                "a PyTorch module goes in fedgrove.recon.pytorch.TorchModel"
            )
        return model


def _arrays(weights: Weights) -> Weights:
    return {name: np.asarray(value) for name, value in weights.items()}


def _check_variables(shared: Weights, private: Weights, frozen: frozenset[str]) -> None:
    if both := sorted(shared.keys() & private.keys()):
        raise ValueError(f"a model's globals and locals must not overlap, found {both} in both")
    variables = shared | private
    if unknown := sorted(frozen - variables.keys()):
        raise ValueError(f"a model's frozen must name its globals or locals, found {unknown}")
    for name, value in variables.items():
        if name not in frozen and value.dtype.kind != "f":
            raise ValueError(
                f"variable {name!r} must be floating point or frozen, found {value.dtype}"
            )
