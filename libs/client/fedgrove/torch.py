"""Takes a PyTorch module or `state_dict` through a round. It needs the `torch` extra."""

import copy
import hashlib
from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn

from fedgrove.archives import named_arrays
from fedgrove.client import Client
from fedgrove.errors import InvalidInput
from fedgrove_schema.layout import Array

__all__ = ["exchange", "resume"]

#: Names, submodules' names or patterns such as `*lora_*`; or a test of `(name, tensor)`.
type Choice = str | Iterable[str] | Callable[[str, Tensor], bool]

_NUMPY_FLOATS = (torch.float16, torch.float32, torch.float64)
#: A `state_dict` does not say what is a buffer, so those of the normalisation layers go by name.
_STATISTICS = ("running_mean", "running_var", "num_batches_tracked")
#: Each client's last result in float32, for the tensors whose dtype had to round it.
_unrounded: WeakKeyDictionary[Client, dict[str, Tensor]] = WeakKeyDictionary()


def exchange[Model: nn.Module | Mapping[str, Any]](
    client: Client,
    model: Model,
    weighting: float,
    *,
    only: Choice | None = None,
    buffers: Choice = (),
    timeout: float | None = None,
    label: object = None,
) -> Model:
    """Upload a model, wait for the round, and load its result.

    A module is loaded in place, so its optimizer stays valid. For a `state_dict`, a new one is
    returned. Every tensor keeps its dtype and its device.

    Args:
        client: The leaf's connection.
        model: A module, or its `state_dict`.
        weighting: This leaf's share in the mean, usually its number of examples.
        only: The tensors to federate. The others never leave the site, and stay as they are.
        buffers: More tensors that the server must average and never step. A module's own buffers,
            and the running statistics in a `state_dict`, are marked already.
        timeout: Seconds to wait. Left out, the wait ends when the upload expires.
        label: What the upload is for. Uploads with different labels are never combined.
    """
    shared = _Shared(model, only)
    received = _unrounded.get(client, {})
    arrays = {name: _array(name, each, received.get(name)) for name, each in shared.tensors.items()}
    result = client.exchange(
        arrays, weighting, timeout=timeout, buffers=shared.buffers(buffers), label=label
    )
    loaded: Model = shared.load(client, result)
    return loaded


def resume(
    client: Client,
    module: nn.Module,
    *,
    only: Choice | None = None,
    wait: bool = False,
    timeout: float | None = None,
    compare: bool = True,
) -> int:
    """Load the run's latest result and return its round, or 0 if there is none yet.

    Raises `InvalidInput` if another site began the run from another model, or has other frozen
    parameters outside `only`. Pass `compare=False` where that is intended.

    `only` is as it is for `exchange`, and `wait` and `timeout` as they are for `Client.latest`.
    """
    if not isinstance(module, nn.Module):
        raise InvalidInput(f"`resume` loads into a module, not a {type(module).__name__}.")
    shared = _Shared(module, only)
    latest = client.latest(wait=wait, timeout=timeout)
    if compare:
        start = _digest(shared.tensors) if latest is None else None
        client.compare_start(model=start, frozen=_digest(shared.frozen_at_site()))
    if latest is None or client.last_result is None:
        return 0
    shared.load(client, named_arrays(latest))
    return client.last_result.round


class _Shared:
    """The part of a model that is federated. Tied tensors count once, under their first name."""

    def __init__(self, model: nn.Module | Mapping[str, Any], only: Choice | None) -> None:
        self._model = model
        if isinstance(model, nn.Module):
            self._module: nn.Module | None = _unwrapped(model)
            self._whole: Mapping[str, Any] = self._module.state_dict(keep_vars=True)
        elif isinstance(model, Mapping):
            self._module, self._whole = None, model
        else:
            raise InvalidInput(f"Give a module or its state_dict, not a {type(model).__name__}.")
        self._state = {k: v for k, v in self._whole.items() if not k.endswith("_extra_state")}
        chosen = self._state.keys() if only is None else _chosen("only", only, self._state)
        ties: dict[object, list[str]] = {}
        for name, value in self._state.items():
            if fault := _fault(value):
                if name in chosen:
                    raise InvalidInput(f"{name!r} {fault}, or leave it out with `only`.")
            else:
                ties.setdefault(_identity(value), []).append(name)
        for tie in ties.values() if callable(only) else ():
            if (kept := [n for n in tie if n not in chosen]) and len(kept) < len(tie):
                raise InvalidInput(
                    f"`only` keeps {kept[0]!r} at the site, but it is tied to "
                    f"{next(n for n in tie if n in chosen)!r}; choose both or neither."
                )
        self._names = {tie[0]: tie for tie in ties.values() if any(n in chosen for n in tie)}
        self.tensors: dict[str, Tensor] = {name: self._state[name] for name in self._names}

    def frozen_at_site(self) -> dict[str, Tensor]:
        """Return the parameters that are neither shared nor trained, such as LoRA's base model."""
        shared = {name for tie in self._names.values() for name in tie}
        return {
            name: value
            for name, value in self._state.items()
            if isinstance(value, nn.Parameter)
            and not (value.requires_grad or name in shared or _fault(value))
        }

    def buffers(self, more: Choice) -> list[str]:
        marked = _chosen("buffers", more, self._state)
        if self._module is None:
            marked |= {name for name in self._state if name.endswith(_STATISTICS)}
        else:
            marked |= {name for name, _ in self._module.named_buffers(remove_duplicate=False)}
        return [name for name, tie in self._names.items() if not marked.isdisjoint(tie)]

    def load(self, client: Client, result: dict[str, Array]) -> Any:
        """Load all of a result or none of it, and return the model."""
        self._check(result)
        values = {name: torch.from_numpy(array) for name, array in result.items()}
        _unrounded[client] = {n: v for n, v in values.items() if _is_widened(self.tensors[n])}
        if self._module is None:
            values = {name: value.to(self.tensors[name]) for name, value in values.items()}
        loaded = {alias: values[name] for name, tie in self._names.items() for alias in tie}
        # A copy keeps the layers' versions, which `load_state_dict` reads from an attribute.
        state = copy.copy(self._whole) if isinstance(self._whole, dict) else dict(self._whole)
        if self._module is None:
            state.update(loaded)
            return state
        state.clear()
        state.update(loaded)
        self._module.load_state_dict(state, strict=False)
        return self._model

    def _check(self, result: dict[str, Array]) -> None:
        for name in (*self.tensors, *result):
            own = f"shape {tuple(self.tensors[name].shape)}" if name in self.tensors else "absent"
            run = f"shape {result[name].shape}" if name in result else "absent"
            if own != run:
                raise InvalidInput(
                    f"The run's model is not this one: {name!r} is {run} there and {own} here; "
                    "use the same model, and the same `only`, at every site."
                )


def _unwrapped(module: nn.Module) -> nn.Module:
    """Strip the wrappers that prefix every name, since sites may differ in which they use."""
    if isinstance(module, nn.parallel.DistributedDataParallel) and module.process_group.size() > 1:
        raise InvalidInput(
            "Only this process would get the result, and the other ranks would train on without "
            "it; pass `model.module` on rank 0, then broadcast its state_dict's tensors to all."
        )
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _unwrapped(module.module)
    compiled = dict(module.named_children()).get("_orig_mod")
    return module if compiled is None else _unwrapped(compiled)


def _chosen(argument: str, choice: Choice, state: Mapping[str, Any]) -> set[str]:
    if callable(choice):
        return {name for name, v in state.items() if isinstance(v, Tensor) and choice(name, v)}
    chosen: set[str] = set()
    for pattern in [choice] if isinstance(choice, str) else choice:
        if not isinstance(pattern, str):
            raise InvalidInput(f"`{argument}` takes names, not a {type(pattern).__name__}.")
        matches = (
            {pattern}
            if pattern in state
            else {n for n in state if fnmatchcase(n, pattern) or fnmatchcase(n, f"{pattern}.*")}
        )
        if not matches:
            raise InvalidInput(
                f"`{argument}` has {pattern!r}, which matches no name in the state_dict; those "
                f"begin with {', '.join(map(repr, list(state)[:3]))}."
            )
        chosen |= matches
    return chosen


def _digest(tensors: Mapping[str, Tensor]) -> str:
    sha256 = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):  # One tensor at a time leaves its device.
        array = _array(name, tensor, None)
        sha256.update(f"{name} {array.dtype} {array.shape}".encode())
        sha256.update(np.ascontiguousarray(array).data)
    return sha256.hexdigest()


def _fault(value: object) -> str | None:
    if not isinstance(value, Tensor):
        return f"is a {type(value).__name__}; give a flat state_dict of tensors"
    if nn.parameter.is_lazy(value) or value.is_meta:
        return "has no values yet; initialise the model"
    if value.is_quantized or value.layout != torch.strided:
        return "is quantised or sparse; convert it to a plain tensor"
    return None


def _identity(tensor: Tensor) -> object:
    if not (address := tensor.data_ptr()):  # Empty tensors and lazy devices have none.
        return id(tensor)
    return tensor.device, address, tensor.dtype, tensor.shape, tensor.stride()


def _is_widened(tensor: Tensor) -> bool:
    """bfloat16 and the float8 types, which NumPy lacks, travel as float32, which holds them all."""
    return bool(tensor.is_floating_point() and tensor.dtype not in _NUMPY_FLOATS)


def _array(name: str, tensor: Tensor, received: Tensor | None) -> Array:
    try:
        values = tensor.detach().cpu()
        if _is_widened(tensor):
            values = values.float()
            if received is not None and received.shape == values.shape:
                # A value that training left alone goes back as it came. Otherwise the rounding
                # would look like a gradient, and undo every server step that is smaller than it.
                values = torch.where(values == received.to(tensor.dtype).float(), received, values)
        array: Array = values.numpy(force=True)
    except (TypeError, RuntimeError) as error:
        raise InvalidInput(f"{name!r} cannot be read as an array: {error}") from None
    return array
