"""Gives each array in nested dicts, lists and tuples a name, and puts the structure back."""

import copy
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from numbers import Integral, Number
from operator import itemgetter
from typing import Any

import numpy as np

from fedgrove import pytrees
from fedgrove.errors import InvalidInput
from fedgrove_schema.layout import layer_name

MAX_DEPTH = 100

type Build = Callable[[Mapping[str, Any]], Any]

_SCALARS = (Number, str, bytes, np.generic)
#: Flax's linen keeps the statistics of its normalisation layers under this key.
_STATISTICS = "batch_stats"


class Flattened:
    """The leaves of a structure by name, such as `params.dense.kernel` or `layer_0.1`.

    A list of plain numbers is one leaf. With `stack`, so is a list of equal-shaped arrays. None,
    empty containers and random keys are part of the structure, and have no name.
    """

    def __init__(self, structure: Any, *, stack: bool = False) -> None:
        self.leaves: dict[str, Any] = {}
        #: The leaves that their framework marks as something other than parameters.
        self.buffers: list[str] = []
        self._stack = stack
        self._parents: set[int] = set()
        self._build = self._container(structure, None, _opened_root(structure), False)
        # A flat dict's keys are its fields' names, which `latest` returns as they are.
        for key, value in structure.items() if isinstance(structure, dict) else ():
            if isinstance(key, Integral) and self.leaves.get(str(key), self) is value:
                raise InvalidInput(f"{key!r} cannot be the name of a field; use printable text.")

    def rebuilt(self, leaves: Mapping[str, Any]) -> Any:
        """Return a new structure like the given one, with these leaves."""
        return self._build(leaves)

    def _container(
        self, node: object, name: str | None, opened: pytrees.Opened, is_buffer: bool
    ) -> Build:
        if id(node) in self._parents:
            raise InvalidInput(f"{name!r} contains itself; give a structure without cycles.")
        if len(self._parents) == MAX_DEPTH:
            raise InvalidInput(
                f"{str(name)[:40]!r}... is nested more than {MAX_DEPTH} levels deep; flatten it."
            )
        children, make = opened
        self._parents.add(id(node))
        builds = [
            self._visit(child, _joined(name, key), is_buffer or key == _STATISTICS)
            for key, child in children
        ]
        self._parents.remove(id(node))
        return lambda leaves: make([build(leaves) for build in builds])

    def _visit(self, node: Any, name: str, is_buffer: bool) -> Build:
        if type(node) is not np.ndarray and not self._is_one_array(node):
            if node is None or pytrees.is_random_state(node):
                return lambda _: node
            if opened := _opened(node):
                return self._container(node, name, opened, is_buffer or pytrees.is_untrained(node))
            is_buffer |= getattr(node, "trainable", None) is False  # Keras's variables say so.
        if name in self.leaves:
            raise InvalidInput(
                f"Two arrays would both be named {name!r}, as keys are joined with dots; rename "
                "one of the keys."
            )
        self.leaves[name] = node
        if is_buffer:
            self.buffers.append(name)
        return itemgetter(name)

    def _is_one_array(self, node: Any) -> bool:
        if not _is_sequence(type(node)):
            return False
        if self._stack:
            with suppress(ValueError, TypeError, RuntimeError):
                if not np.asarray(node).dtype.hasobject:
                    return True
        return bool(_holds_only_scalars(node, set()))


def _is_sequence(kind: type) -> bool:
    return issubclass(kind, list | tuple) and not hasattr(kind, "_fields")


def _holds_only_scalars(items: Iterable[Any], parents: set[int]) -> bool | None:
    """Return None for lists that hold nothing at all, apart from None."""
    kinds = set(map(type, items)) - {type(None)}
    others = {kind for kind in kinds if not issubclass(kind, _SCALARS)}
    if id(items) in parents or len(parents) == MAX_DEPTH or not all(map(_is_sequence, others)):
        return False
    found = kinds != others or None
    for item in items if others else ():
        if type(item) in others:
            if (inner := _holds_only_scalars(item, parents | {id(items)})) is False:
                return False
            found = found or inner
    return found


def _opened_root(root: Any) -> pytrees.Opened:
    """The items of the outermost list or tuple are layers, as the published client names them."""
    opened = _opened(root)
    if opened and not isinstance(root, list | tuple):
        return opened
    if not isinstance(root, Iterable) or (hasattr(root, "shape") and not opened):
        raise InvalidInput(
            f"Give a list of arrays or a dict of them, not one {type(root).__name__}."
        )
    layers: list[tuple[object, Any]] = [(layer_name(i), layer) for i, layer in enumerate(root)]
    return layers, opened[1] if opened else list


def _opened(node: Any) -> pytrees.Opened | None:
    if isinstance(node, dict):
        return list(node.items()), partial(_dict_like, node, list(node))
    if isinstance(node, tuple) and (fields := getattr(node, "_fields", None)) is not None:
        return list(zip(fields, node, strict=True)), lambda values: type(node)(*values)
    if isinstance(node, list | tuple):
        return list(enumerate(node)), list if isinstance(node, list) else tuple
    if opened := pytrees.opened(node):
        return opened
    if isinstance(node, Mapping):
        return list(node.items()), partial(_dict_like, {}, list(node))
    return None


def _dict_like(original: dict[Any, Any], keys: list[Any], values: list[Any]) -> dict[Any, Any]:
    made = copy.copy(original)  # A copy keeps the class, and a defaultdict's factory.
    for key, value in zip(keys, values, strict=True):
        made[key] = value
    return made


def _joined(parent: str | None, key: object) -> str:
    if key is pytrees.BOXED:
        return "value" if parent is None else parent
    # The text of any other key, such as an object's address, could differ between sites.
    parts = key if isinstance(key, tuple) and key else (key,)
    if not all(isinstance(part, str | Integral) for part in parts):
        raise InvalidInput(f"{key!r} cannot be in the name of a field; use text or a whole number.")
    text = ".".join(map(str, parts))
    return text if parent is None else f"{parent}.{text}"
