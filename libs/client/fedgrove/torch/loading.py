"""Puts a result's values into a module or a `state_dict`: all of them, or none."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn
from torch.nn.modules.batchnorm import _NormBase

from fedgrove.array_models import require_same_shapes
from fedgrove.errors import InvalidInput
from fedgrove.patterns import listed
from fedgrove.torch import tensors
from fedgrove.torch.inventory import Entry, Inventory
from fedgrove_schema.layout import Array

type Ties = Mapping[str, list[str]]

#: A normalisation layer's loader differs only for the checkpoints of old versions.
_PLAIN_LOADERS = (nn.Module._load_from_state_dict, _NormBase._load_from_state_dict)


def check(model: Inventory, ties: Ties, values: Mapping[str, Array], remedy: str) -> None:
    """Raise unless the model has these very fields, and can hold their shapes and values."""
    shapes = {name: tuple(model.entries[name].value.shape) for name in ties}
    for name in shapes.keys() & values.keys():
        if shapes[name] != values[name].shape and _resizes(model.entries[name], values[name]):
            shapes[name] = values[name].shape
    require_same_shapes(shapes, values, remedy)
    for name in ties:
        tensors.require_fit(name, values[name], model.entries[name].value)


def new_state_dict(model: Inventory, ties: Ties, values: Mapping[str, Array]) -> dict[str, Any]:
    # A copy keeps the layers' versions, which `load_state_dict` reads from an attribute.
    state = copy.copy(model.state) if isinstance(model.state, dict) else dict(model.state)
    for name, tie in ties.items():
        entry = model.entries[name]
        # A parameter is cast as it is copied, so that no second model is made on its device.
        as_it_is = model.module is not None and type(entry.value) is nn.Parameter
        array = values[name]
        tensor = torch.from_numpy(array) if as_it_is else tensors.as_tensor(array, entry.value)
        state.update((model.entries[each].key, tensor) for each in tie)
    return state


def load(module: nn.Module, model: Inventory, ties: Ties, values: Mapping[str, Array]) -> None:
    entries = {name: model.entries[name] for name in ties}
    # `load_state_dict` takes quadratic time in a wide module, so it is left to those that need it.
    if not (all(e.is_live for e in entries.values()) and all(map(_loads_plainly, model.layers))):
        # The tensors that stay are passed too, as the likes of quantised layers insist on theirs.
        state = new_state_dict(model, ties, values)
        for key in state.keys() - {entry.key for entry in model.entries.values()}:
            del state[key]
        outcome = module.load_state_dict(state, strict=False)
        # A hook may rename an entry on the way out, and have no counterpart for the way in.
        ignored = set(getattr(outcome, "unexpected_keys", ()))
        entries = {name: entry for name, entry in entries.items() if entry.key in ignored}
        if lost := [name for name, entry in entries.items() if not _is_own_memory(entry)]:
            raise InvalidInput(
                f"The model's `load_state_dict` does not take {listed(lost)}, which its "
                "`state_dict` gives; add the hook that loads them, or name them in `keep_local`."
            )
    with torch.no_grad():
        for name, entry in entries.items():
            plain = type(entry.value) in (nn.Parameter, torch.Tensor)
            array = values[name]
            entry.value.copy_(
                torch.from_numpy(array) if plain else tensors.as_tensor(array, entry.value)
            )


def _is_own_memory(entry: Entry) -> bool:
    source = entry.source
    return source is not None and tensors.identity(source.tensor) == tensors.identity(entry.value)


def _loads_plainly(layer: nn.Module) -> bool:
    return (
        type(layer)._load_from_state_dict in _PLAIN_LOADERS
        and type(layer).load_state_dict is nn.Module.load_state_dict
        and not (layer._load_state_dict_pre_hooks or layer._load_state_dict_post_hooks)
    )


def _resizes(entry: Entry, array: Array) -> bool:
    """Whether a buffer takes its shape from what is loaded, as a quantisation observer's does."""
    source = entry.source
    if not (source and source.is_buffer) or _loads_plainly(source.layer):
        return False
    try:
        trial = copy.deepcopy(source.layer)
        state = trial.state_dict()
        state[source.attribute] = tensors.as_tensor(array, entry.value)
        trial.load_state_dict(state)
    except RuntimeError, TypeError:
        return False
    return bool(getattr(trial, source.attribute).shape == array.shape)
