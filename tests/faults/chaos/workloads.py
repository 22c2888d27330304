"""The branches of a chaos run: what their leaves send, and what must come of it.

Updates are small whole numbers and weightings total a power of two, so every sum and mean is
exact in any order, and a result can be compared byte for byte.
"""

import hashlib
from dataclasses import dataclass

import numpy as np

from fedgrove_aggregation.optimizers import Adam


@dataclass(frozen=True)
class Workload:
    name: str
    service: dict
    #: The script that each leaf runs, and its weighting.
    leaves: tuple[tuple[str, int], ...]
    values: int
    #: The longest that a leaf trains.
    training_s: float

    def update(self, leaf, number):
        """Return the layers of a leaf's `number`-th upload."""
        rng = np.random.default_rng([leaf, number, self.values])
        return [
            rng.integers(-100, 100, size, np.int8).astype(np.float32) for size in (self.values, 7)
        ]

    def run(self):
        """Return a function from each round of one run, in turn, to its result."""
        stepper = _FedAdam(self.service) if self.service["current"] == "fedopt" else None

        def combine(updates, weightings):
            values = np.stack([np.concatenate(update) for update in updates]).astype(np.float64)
            if self.service["current"] == "median":
                result = np.median(values, axis=0)
            elif self.service["current"] == "per-field":
                return np.split(values.sum(axis=0), [self.values])
            else:
                result = (values * np.c_[weightings]).sum(axis=0) / sum(weightings)
            result = stepper.step(result) if stepper else result
            return np.split(result.astype(np.float32), [self.values])

        return combine


class Slips(Workload):
    """A branch whose sites make mistakes. Each result shows which uploads it holds."""

    def update(self, leaf, number):
        """Return a mark in the leaf's own place, and there also the upload's number."""
        mark = np.eye(len(self.leaves))[leaf]
        return [mark, mark * number]

    def contents(self, result):
        marks, numbers = result.values() if isinstance(result, dict) else result
        return [
            (leaf, round(numbers[leaf] / marks[leaf])) for leaf in np.flatnonzero(marks).tolist()
        ]


class _FedAdam:
    """Adam's moments and its count of steps carry any extra or missing step into the results."""

    def __init__(self, service):
        self._adam = Adam(**service["server_optimizer"])
        self._model, self._moments, self._steps = None, (0.0, 0.0), 0

    def step(self, mean):
        if self._model is None:
            self._model = mean
        else:
            self._steps += 1
            gradient = self._model.astype(np.float32) - mean
            self._model, self._moments = self._adam.update(
                self._model, gradient, self._moments, self._steps
            )
        return self._model


def fingerprint(layers):
    digest = hashlib.sha256()
    for layer in layers:
        digest.update(f"{layer.dtype.str}{layer.shape}".encode() + layer.tobytes())
    return digest.hexdigest()


_MIXED = (("exchange", 1), ("files", 3), ("published", 4))
AVERAGE = Workload("average", {"current": "average"}, _MIXED, 2_000, 0.3)
FEDOPT = Workload(
    "fedopt",
    {"current": "fedopt", "server_optimizer": {"name": "adam", "learning_rate": 0.5}},
    _MIXED,
    100_000,
    0.3,
)
DEADLINE = Workload(
    "deadline",
    {"current": "median", "round_deadline_s": 0.5, "min_files": 2},
    (("exchange", 1),) * 3,
    500,
    1.5,
)
SUM = Workload(
    "sum",
    {"current": "per-field", "field_primitives": {"layer_0": "sum", "layer_1": "sum"}},
    (("files", 1), ("published", 1)),
    50,
    0.5,
)
#: Large enough to be stored in several parts.
LARGE = Workload("large", {"current": "average"}, (("exchange", 1), ("files", 1)), 4_500_000, 2)
TRAINING_SLIPS = Slips(
    "training slips",
    {"current": "average", "files_per_aggregation": 3, "round_deadline_s": 0.4, "min_files": 2},
    (("careless", 1), ("careless", 2), ("careless", 0), ("slow files", 1), ("slow published", 1)),
    0,
    0.4,
)
QUESTION_SLIPS = Slips(
    "question slips",
    {"current": "per-field", "files_per_aggregation": 3},
    (("careless sums", 1),) * 4,
    0,
    0.4,
)
WORKLOADS = (AVERAGE, FEDOPT, DEADLINE, SUM, LARGE, TRAINING_SLIPS, QUESTION_SLIPS)
