"""What Federated Reconstruction asks of a model."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from fedgrove.recon.batches import Batch
from fedgrove.recon.losses import Loss
from fedgrove_schema.layout import Array

type Weights = dict[str, Array]
#: For some of the global variables, distinct indices along their first axis.
type Rows = Mapping[str, Array]

#: Hold this lock to use a framework's global random generator, which threads share.
GLOBAL_GENERATOR = threading.RLock()


class ReconstructionModel(ABC):
    """A function of named variables, of which the globals are federated and the locals never sent.

    A model holds no trained values: its methods are given them, globals and locals in one mapping.
    """

    #: The variables, global or local, that no optimizer moves.
    frozen: frozenset[str] = frozenset()

    @abstractmethod
    def initial_globals(self, rng: np.random.Generator) -> Weights:
        """Return the globals that a run starts from."""

    @abstractmethod
    def initial_locals(self, rng: np.random.Generator) -> Weights:
        """Return the locals that each reconstruction starts from."""

    @abstractmethod
    def predict(self, weights: Weights, x: Any) -> Array:
        """Return the predictions for a batch of inputs."""

    @abstractmethod
    def gradients(
        self, weights: Weights, batch: Batch, loss: Loss, names: Sequence[str]
    ) -> tuple[Array, Weights]:
        """Return the predictions, and the loss's gradient for at least the variables in `names`."""

    def select_rows(self, batches: Sequence[Batch]) -> tuple[Rows, Sequence[Batch]]:
        """Return the rows of global tables that `batches` read, and the batches renumbered to them.

        A client then copies and trains those rows alone. The result is the same, as an optimizer
        that starts afresh never moves a row that has no gradient.
        """
        return {}, batches

    def seeded(self, rng: np.random.Generator) -> AbstractContextManager[None]:
        """Return a scope in which a framework's own random numbers follow from `rng`."""
        return nullcontext()

    def is_same(self, other: ReconstructionModel) -> bool:
        """Say whether `other` is this model again, rather than one built from scratch."""
        return self is other


type ModelFn = Callable[[], ReconstructionModel]
