"""What each entry of a model's `state_dict` is: a parameter or a buffer, trained or not, tied."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.nn.modules.loss import _Loss

from fedgrove.errors import InvalidInput
from fedgrove.patterns import Names, listed
from fedgrove.peft_names import SAVED_MODULE
from fedgrove.torch import tensors

#: A `state_dict` does not say what is a buffer, so those of the normalisation layers go by name.
_STATISTICS = ("running_mean", "running_var", "num_batches_tracked")


class Source(NamedTuple):
    """A parameter or buffer, where the module holds it."""

    layer: nn.Module
    attribute: str
    tensor: Tensor
    is_buffer: bool
    is_trained: bool


@dataclass(slots=True)
class Entry:
    #: The key in the `state_dict`.
    key: str
    value: Any
    fault: str | None
    #: None in a plain `state_dict`, and for a value that a hook has made under a new name.
    source: Source | None = None
    is_buffer: bool = False
    #: A parameter that requires a gradient, or a buffer that changes as the model trains.
    is_trained: bool = False

    @property
    def is_live(self) -> bool:
        """Whether the value is the module's own tensor, as opposed to a copy."""
        return self.source is not None and self.source.tensor is self.value


class Inventory:
    """The entries of an unwrapped module or a `state_dict`, by the names that they travel under."""

    def __init__(self, model: nn.Module | Mapping[str, Any], wrapped: Mapping[str, Any]) -> None:
        self.module = model if isinstance(model, nn.Module) else None
        self.state = model.state_dict(keep_vars=True) if isinstance(model, nn.Module) else model
        self.entries: dict[str, Entry] = {}
        for key, value in self.state.items():
            if not isinstance(key, str):
                raise InvalidInput(f"{key!r} cannot be a name in a state_dict; use text.")
            if key.rpartition(".")[2] == "_extra_state":
                continue
            # A plain `state_dict` has no wrappers to look at, but this name is torch.compile's own.
            name = key if self.module is not None else f".{key}".replace("._orig_mod.", ".")[1:]
            if name in self.entries:
                raise InvalidInput(
                    f"The state_dict has {name!r} twice, compiled and not; drop one."
                )
            self.entries[name] = Entry(key, value, tensors.fault(value))
        self.names = Names(self.entries)
        self._wrapped = wrapped
        #: The names of each tensor that can be sent. Tied tensors have several.
        self.ties: dict[object, list[str]] = {}
        for name, entry in self.entries.items():
            if not entry.fault:
                self.ties.setdefault(tensors.identity(entry.value), []).append(name)
        if self.module is None:
            self._judge_by_name()
        else:
            self._trace(dict(_sources(self.module, "", False)))

    def _judge_by_name(self) -> None:
        for name, entry in self.entries.items():
            entry.is_buffer = name.endswith(_STATISTICS)
            requires_grad = getattr(entry.value, "requires_grad", False)
            entry.is_trained = entry.is_buffer or SAVED_MODULE in name or requires_grad

    def _trace(self, sources: Mapping[str, Source]) -> None:
        """Find each entry's source by identity. Its path is the last resort, for a hook's copy."""
        by_id = {id(source.tensor): source for source in sources.values()}
        by_memory: dict[object, Source] | None = None
        for name, entry in self.entries.items():
            source = sources.get(name)
            if source is None or source.tensor is not entry.value:
                source = by_id.get(id(entry.value))
            if source is None and not entry.fault:
                by_memory = by_memory or {
                    tensors.identity(each.tensor): each
                    for each in sources.values()
                    if not tensors.fault(each.tensor)
                }
                source = by_memory.get(tensors.identity(entry.value))
            entry.source = source = source or sources.get(name)
            if source:
                entry.is_buffer, entry.is_trained = source.is_buffer, source.is_trained
            elif not entry.fault:
                # A mean is always a valid value, and a step from it may not be.
                entry.is_trained = entry.value.grad_fn is not None  # It is made of parameters.
                entry.is_buffer = not entry.is_trained

    @cached_property
    def wrapped_names(self) -> dict[str, list[str]]:
        """Map the names that include a wrapper's attribute to the entries that they stand for."""
        if self.module is None:
            return {entry.key: [name] for name, entry in self.entries.items()}
        return {key: self._by_source.get(id(value), []) for key, value in self._wrapped.items()}

    @cached_property
    def layers(self) -> dict[nn.Module, str]:
        """Every submodule, with its path."""
        found = () if self.module is None else self.module.named_modules()
        return {layer: path for path, layer in found}

    @cached_property
    def _by_source(self) -> dict[int, list[str]]:
        found: dict[int, list[str]] = {}
        for name, entry in self.entries.items():
            if entry.source:
                found.setdefault(id(entry.source.tensor), []).append(name)
        return found

    def of_layers(self, layers: Iterable[nn.Module]) -> set[str]:
        """Return the names of all that these layers hold, whatever their hooks call it."""
        names: set[str] = set()
        for layer in {each for top in layers for each in top.modules()}:
            held = [
                each for key, each in _own(layer) if key not in layer._non_persistent_buffers_set
            ]
            traced = [name for tensor in held for name in self._by_source.get(id(tensor), ())]
            names.update(traced)
            if self._untraced and (path := self.layers.get(layer)) is not None:
                below = self._untraced.intersection(
                    self.names.under(path) if path else self.entries
                )
                if held and not (traced or below):
                    raise InvalidInput(
                        f"A state_dict hook copies the tensors of {path!r} under other names, so "
                        f"choose them by name; they may be among {listed(sorted(self._untraced))}."
                    )
                names |= below
        return names

    @cached_property
    def _untraced(self) -> set[str]:
        return {name for name, entry in self.entries.items() if not entry.source}


def _own(layer: nn.Module) -> list[tuple[str, Tensor]]:
    found = (*layer._parameters.items(), *layer._buffers.items())
    return [(name, tensor) for name, tensor in found if tensor is not None]


def _sources(layer: nn.Module, prefix: str, trained: bool) -> Iterator[tuple[str, Source]]:
    """A layer without parameters, such as an observer, is trained if the one that owns it is."""
    parameters = {name: each for name, each in layer._parameters.items() if each is not None}
    for name, parameter in parameters.items():
        yield prefix + name, Source(layer, name, parameter, False, parameter.requires_grad)
    if parameters or isinstance(layer, _Loss):  # A loss's class weights are the site's own.
        trained = any(parameter.requires_grad for parameter in parameters.values())
    if layer._buffers:
        # Freezing a BatchNorm does not stop its statistics. Only its mode does, and that varies.
        changes = (
            trained
            or bool(getattr(layer, "track_running_stats", False))
            or {parameter.requires_grad for parameter in layer.parameters()} == {True}
        )
        for name, buffer in layer._buffers.items():
            if buffer is not None:
                yield prefix + name, Source(layer, name, buffer, True, changes)
    for name, child in layer._modules.items():
        if child is not None:
            yield from _sources(child, f"{prefix}{name}.", trained)
