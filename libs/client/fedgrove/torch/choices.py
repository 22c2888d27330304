"""Reads `only`, `keep_local` and `buffers`: which entries of a model each of them means."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from types import UnionType
from typing import Any, get_args

from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from fedgrove.errors import InvalidInput
from fedgrove.patterns import Names, listed
from fedgrove.torch.inventory import Inventory

type _One = str | type[nn.Module] | UnionType | nn.Module | Callable[[str, Tensor], bool]
#: A name, a submodule or its name, a pattern such as `*lora_*`, a module type, "trainable", a test
#: of `(name, tensor)`, or several of these.
type Choice = _One | Iterable[_One]

TRAINABLE = "trainable"


@dataclass
class Chosen:
    names: set[str] = field(default_factory=set)
    #: The glob patterns and the functions among the choices, which can miss what was meant.
    patterns: list[str] = field(default_factory=list)
    functions: list[Callable[[str, Tensor], bool]] = field(default_factory=list)
    #: The names that those found.
    guessed: set[str] = field(default_factory=set)
    has_trainable: bool = False


def chosen(argument: str, choice: Choice, model: Inventory) -> Chosen:
    found = Chosen()
    types: list[type[nn.Module]] = []
    for item in _items(choice):
        if isinstance(item, str):
            found.names.update(_named(argument, item, model, found))
        elif isinstance(item, type) and issubclass(item, nn.Module):
            types.append(item)
        elif isinstance(item, nn.Module) and item in model.layers:
            found.names |= model.of_layers([item])
        elif isinstance(item, nn.Module):  # A wrapper, or a module of some other model.
            found.names |= _of_layers(argument, [item], f"this {type(item).__name__}", model)
        elif callable(item) and not isinstance(item, type):
            found.functions.append(item)
            matched = [
                name
                for name, entry in model.entries.items()
                if isinstance(entry.value, Tensor) and item(name, entry.value)
            ]
            if not matched and argument == "keep_local":
                raise InvalidInput(
                    "The function in `keep_local` matches no tensor, so it would keep nothing at "
                    "the site; correct it, or keep layers by type, as in `nn.BatchNorm2d`."
                )
            found.guessed.update(matched)
        else:
            raise InvalidInput(
                f"`{argument}` takes names, not a {type(item).__name__}; it also takes patterns, "
                "modules, their types and a function of a name and a tensor."
            )
    if types:  # As for isinstance, it is enough that one of them occurs.
        layers = [layer for layer in model.layers if _is_one_of(layer, tuple(types))]
        what = " or ".join(kind.__name__ for kind in types)
        found.names |= _of_layers(argument, layers, what, model)
    found.names |= found.guessed
    return found


def _items(choice: Any) -> list[Any]:
    if isinstance(choice, UnionType):
        return list(get_args(choice))
    if isinstance(choice, str | nn.Module | Tensor) or not isinstance(choice, Iterable):
        return [choice]
    return [item for each in choice for item in _items(each)]


def _named(argument: str, text: str, model: Inventory, found: Chosen) -> list[str]:
    names = model.names.under(text)
    if text == TRAINABLE:
        found.has_trainable = True
        return names or _trainable(argument, model)
    if names:
        return names
    if names := model.names.matching(text):
        found.patterns.append(text)
        found.guessed.update(names)
        return names
    # The name may be one that the model has while it is wrapped, such as `net.module.weight`.
    wrapped = Names(model.wrapped_names)
    if not (keys := wrapped.under(text)) and (keys := wrapped.matching(text)):
        found.patterns.append(text)
    if not (names := [name for key in keys for name in model.wrapped_names[key]]):
        raise InvalidInput(
            f"`{argument}` has {text!r}, which matches no name in the state_dict; those "
            f"begin with {', '.join(map(repr, list(model.entries)[:3]))}."
        )
    return names


def _trainable(argument: str, model: Inventory) -> list[str]:
    entries = model.entries
    if model.module is None and not any(
        isinstance(e.value, nn.Parameter) for e in entries.values()
    ):
        raise InvalidInput(
            f'`{argument}="trainable"` needs the module, as a state_dict does not say what is '
            "being trained; pass the module itself."
        )
    if not any(entry.is_trained and not entry.is_buffer for entry in entries.values()):
        raise InvalidInput(
            f'`{argument}="trainable"` matches no parameter, as none requires a gradient; unfreeze '
            "those to train, or load a peft adapter with `is_trainable=True`."
        )
    return [name for name, entry in entries.items() if entry.is_trained]


def _is_one_of(layer: nn.Module, types: tuple[type[nn.Module], ...]) -> bool:
    """A SyncBatchNorm replaces a BatchNorm of any dimension, and only at some sites."""
    if isinstance(layer, nn.SyncBatchNorm) and any(issubclass(kind, _BatchNorm) for kind in types):
        return True
    return isinstance(layer, types) or (nn.SyncBatchNorm in types and isinstance(layer, _BatchNorm))


def _of_layers(argument: str, layers: list[nn.Module], what: str, model: Inventory) -> set[str]:
    if model.module is None:
        raise InvalidInput(
            f"`{argument}` has {what}, but a state_dict does not say which layer a tensor is "
            "from; pass the module itself."
        )
    if not (names := model.of_layers(layers)):
        entries = model.entries.values()
        kinds = dict.fromkeys(
            type(entry.source.layer).__name__ for entry in entries if entry.source
        )
        raise InvalidInput(
            f"`{argument}` has {what}, which matches no tensor of this model; its layers with "
            f"tensors are of the types {listed(kinds, 12)}."
        )
    return names
