"""Everything that a simulation carries from round to round. None of it belongs to one client."""

import json
import zipfile
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np

from fedgrove.recon.model import Weights
from fedgrove_aggregation.optimizers import Slots
from fedgrove_schema.layout import Array
from fedgrove_system.atomic_files import replacing

_FORMAT = "fedgrove.recon/1"


@dataclass(frozen=True, eq=False)
class LearningState:
    """A plain value: a process never changes one, and it can be pickled or saved."""

    global_model_weights: Weights
    seed: int
    #: The rounds run so far, and those of them that moved the model.
    rounds: int = 0
    steps: int = 0
    #: For each trainable global, in float64: its unrounded value, then the optimizer's slots.
    optimizer: dict[str, Slots] = field(default_factory=dict)
    distributor: Weights = field(default_factory=dict)
    aggregator: Weights = field(default_factory=dict)

    def save(self, path: str | PathLike[str]) -> None:
        """Write an `.npz` without pickles. A crash part-way leaves the previous file as it was."""
        arrays: list[Array] = []

        def store(array: Array) -> str:
            arrays.append(array)
            return f"arr_{len(arrays) - 1}"

        def store_all(weights: Weights) -> dict[str, str]:
            return {name: store(value) for name, value in weights.items()}

        index = {
            "format": _FORMAT,
            "seed": self.seed,
            "rounds": self.rounds,
            "steps": self.steps,
            "global_model_weights": store_all(self.global_model_weights),
            "optimizer": {name: [*map(store, slots)] for name, slots in self.optimizer.items()},
            "distributor": store_all(self.distributor),
            "aggregator": store_all(self.aggregator),
        }
        with replacing(Path(path)) as file:
            np.savez(file, *arrays, index=json.dumps(index))

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        try:
            with Path(path).open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
                return cls._from_archive(dict(archive))
        except (KeyError, ValueError, zipfile.BadZipFile) as error:
            raise ValueError(f"{path} is not a file that LearningState.save wrote") from error

    @classmethod
    def _from_archive(cls, arrays: Weights) -> Self:
        index: dict[str, Any] = json.loads(str(arrays["index"]))
        if index["format"] != _FORMAT:
            raise ValueError(f"format must be {_FORMAT!r}, found {index['format']!r}")

        def fetch_all(part: str) -> Weights:
            return {name: arrays[key] for name, key in index[part].items()}

        return cls(
            global_model_weights=fetch_all("global_model_weights"),
            seed=index["seed"],
            rounds=index["rounds"],
            steps=index["steps"],
            optimizer={
                name: tuple(arrays[key] for key in keys)
                for name, keys in index["optimizer"].items()
            },
            distributor=fetch_all("distributor"),
            aggregator=fetch_all("aggregator"),
        )
