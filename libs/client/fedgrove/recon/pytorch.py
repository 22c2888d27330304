"""Any PyTorch module as a reconstruction model. Nothing else in the package imports torch."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from fedgrove.extras import require
from fedgrove.recon.batches import Batch
from fedgrove.recon.losses import Loss, paired
from fedgrove.recon.model import GLOBAL_GENERATOR, ReconstructionModel, Weights
from fedgrove_schema.layout import Array

require("fedgrove.recon.pytorch", "torch")

import torch  # noqa: E402


class TorchModel(ReconstructionModel):
    """Wraps a module on the CPU, whose values as it was built are its initial ones.

    Args:
        module: Called with a batch's `x`: a tuple as its arguments, a mapping as its keywords.
        local_names: The local parameters and buffers. A submodule's name stands for all of its own.
        global_names: All the rest, if you want that checked.

    Buffers, and parameters that require no gradient, are frozen.
    """

    def __init__(
        self,
        module: torch.nn.Module,
        local_names: Iterable[str],
        global_names: Iterable[str] | None = None,
    ) -> None:
        if not isinstance(module, torch.nn.Module):
            raise TypeError(f"module must be a torch.nn.Module, found {type(module).__name__}")
        self.module = module
        self._tensors = dict(chain(module.named_parameters(), module.named_buffers()))
        self.frozen = frozenset(
            name for name, tensor in self._tensors.items() if not tensor.requires_grad
        )
        self._locals = self._resolve("local_names", local_names)
        if global_names is not None:
            shared = self._resolve("global_names", global_names)
            if both := sorted(shared & self._locals):
                raise ValueError(f"global_names and local_names must not overlap, found {both}")
            if neither := sorted(self._tensors.keys() - shared - self._locals):
                raise ValueError(
                    f"global_names and local_names must cover the module, but leave out {neither}"
                )

    def initial_globals(self, rng: np.random.Generator) -> Weights:
        return {name: self._value(name) for name in self._tensors if name not in self._locals}

    def initial_locals(self, rng: np.random.Generator) -> Weights:
        return {name: self._value(name) for name in self._tensors if name in self._locals}

    def predict(self, weights: Weights, x: Any) -> Array:
        self.module.eval()
        with torch.no_grad():
            predictions: Array = self._call(_as_tensors(weights), x).numpy()
        return predictions

    def gradients(
        self, weights: Weights, batch: Batch, loss: Loss, names: Sequence[str]
    ) -> tuple[Array, Weights]:
        self.module.train()
        tensors = _as_tensors(weights)
        trained = [tensors[name].requires_grad_() for name in names]
        with torch.enable_grad():
            output = self._call(tensors, batch.x)
        predictions = output.detach().numpy()
        gradients = {name: np.zeros_like(weights[name]) for name in names}
        if output.requires_grad and trained:
            slope = torch.as_tensor(loss.gradient(batch.y, predictions), dtype=output.dtype)
            found = torch.autograd.grad(output, trained, slope, allow_unused=True)
            for name, gradient in zip(names, found, strict=True):
                if gradient is not None:
                    gradients[name] = gradient.to_dense().numpy()
        return predictions, gradients

    @contextmanager
    def seeded(self, rng: np.random.Generator) -> Iterator[None]:
        # Initialisers and dropout draw from torch's global generator, which is put back after.
        with GLOBAL_GENERATOR, torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(rng.spawn(1)[0].integers(2**63)))
            yield

    def is_same(self, other: ReconstructionModel) -> bool:
        return isinstance(other, TorchModel) and self.module is other.module

    def _resolve(self, argument: str, names: Iterable[str]) -> set[str]:
        """Expand submodules' names. A tied tensor answers to any name, and keeps its first."""
        first_name = {id(tensor): name for name, tensor in self._tensors.items()}
        aliases = dict(
            chain(
                self.module.named_parameters(remove_duplicate=False),
                self.module.named_buffers(remove_duplicate=False),
            )
        )
        resolved = set()
        for name in [names] if isinstance(names, str) else names:
            found = [t for alias, t in aliases.items() if f"{alias}.".startswith(f"{name}.")]
            if not found:
                raise ValueError(f"{argument} must be among {list(aliases)}, found {name!r}")
            resolved |= {first_name[id(tensor)] for tensor in found}
        return resolved

    def _value(self, name: str) -> Array:
        tensor = self._tensors[name]
        if tensor.device.type != "cpu" or tensor.dtype == torch.bfloat16:
            raise ValueError(
                f"{name!r} must be on the CPU, in a dtype that NumPy has, "
                f"found {tensor.dtype} on {tensor.device}"
            )
        value: Array = tensor.detach().numpy().copy()
        return value

    def _call(self, tensors: dict[str, torch.Tensor], x: Any) -> torch.Tensor:
        if isinstance(x, Mapping):
            output = torch.func.functional_call(self.module, tensors, (), _as_tensors(x))
        else:
            arguments = tuple(map(_as_tensor, x if isinstance(x, tuple) else (x,)))
            output = torch.func.functional_call(self.module, tensors, arguments)
        if not isinstance(output, torch.Tensor):
            raise TypeError(f"module must return one tensor, found {type(output).__name__}")
        return output


@dataclass(frozen=True)
class TorchLoss:
    """A PyTorch loss with the reduction "mean", such as `torch.nn.CrossEntropyLoss()`."""

    criterion: Callable[[torch.Tensor, torch.Tensor], torch.Tensor]

    def __post_init__(self) -> None:
        reduction = getattr(self.criterion, "reduction", "mean")
        if reduction not in ("mean", "batchmean"):
            raise ValueError(f"criterion's reduction must be 'mean', found {reduction!r}")

    def value(self, y: Array, predictions: Array) -> float:
        with torch.no_grad():
            return float(self._loss(y, torch.tensor(predictions)))

    def gradient(self, y: Array, predictions: Array) -> Array:
        output = torch.tensor(predictions, requires_grad=True)
        with torch.enable_grad():
            slope: Array = torch.autograd.grad(self._loss(y, output), output)[0].numpy()
        return slope

    def _loss(self, y: Array, output: torch.Tensor) -> torch.Tensor:
        if y.size == output.numel():
            labels = torch.tensor(paired(y, output.detach().numpy()), dtype=output.dtype)
        else:  # Class numbers, most likely.
            labels = torch.tensor(y, dtype=output.dtype if y.dtype.kind == "f" else torch.int64)
        return self.criterion(output, labels)


def _as_tensor(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        # Torch shares the array's memory, and takes neither a read-only one nor negative strides.
        return torch.from_numpy(np.require(value, requirements=["C", "W"]))
    return value


def _as_tensors(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _as_tensor(value) for name, value in values.items()}
