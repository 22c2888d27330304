"""Turns a model of NumPy, JAX or Keras arrays into an upload's fields, and a result back."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from fedgrove import ml_types, precision
from fedgrove.archives import named_arrays
from fedgrove.errors import InvalidInput
from fedgrove.nesting import Flattened
from fedgrove.patterns import Names, listed
from fedgrove_schema.layout import Array, DType


class ArrayModel:
    """With a client, the results that this model's dtypes round are remembered for that client."""

    def __init__(self, structure: Any, client: object = None) -> None:
        self._flat, self._client = Flattened(structure), client
        self._narrow: dict[str, DType] = {}

    def fields(self) -> dict[str, Array]:
        arrays = named_arrays(self._flat.leaves)
        for name, leaf in self._flat.leaves.items():
            if ml_types.is_added(dtype := _dtype(leaf, arrays[name])):
                self._narrow[name] = dtype
                if self._client:
                    rounded = partial(_rounded, dtype)
                    arrays[name] = precision.unrounded(self._client, name, arrays[name], rounded)
        return arrays

    def buffers(self, more: str | Iterable[str]) -> list[str]:
        """Return the fields that the model's framework marks as buffers, and those named."""
        names, marked = Names(self._flat.leaves), dict.fromkeys(self._flat.buffers)
        for each in [more] if isinstance(more, str) else more:
            found = isinstance(each, str) and (names.under(each) or names.matching(each))
            if not found:
                raise InvalidInput(
                    f"`buffers` names {each!r}, which is not one of the fields; those are "
                    f"{listed(self._flat.leaves, 3)}."
                )
            marked |= dict.fromkeys(found)
        return list(marked)

    def exchanged(self, result: dict[str, Array]) -> Any:
        """Return the result of sending `fields` in the model's structure."""
        if result.keys() != self._flat.leaves.keys():  # A stale upload's layout goes unchecked.
            raise InvalidInput("The round's result has other fields than this leaf's model.")
        return self._rebuilt(result, self._narrow)

    def resumed(self, result: dict[str, Array]) -> Any:
        """Return any result in the model's structure and dtypes. Its values are never read."""
        leaves = self._flat.leaves
        shapes = {name: tuple(np.shape(leaf)) for name, leaf in leaves.items()}
        require_same_shapes(shapes, result, "give `like` the model that the sites exchange")
        # A Python number has no dtype of its own, so it takes the run's.
        return self._rebuilt(result, {n: _dtype(leaf, result[n]) for n, leaf in leaves.items()})

    def _rebuilt(self, result: dict[str, Array], dtypes: Mapping[str, DType]) -> Any:
        cast = {
            name: dtype
            for name, dtype in dtypes.items()
            if dtype != result[name].dtype and (dtype.kind in "biufc" or ml_types.is_added(dtype))
        }
        for name, dtype in cast.items():
            ml_types.capacity(dtype).require(name, result[name])
        if self._client:
            narrow = [name for name, dtype in cast.items() if ml_types.is_added(dtype)]
            precision.remember(self._client, {name: result[name] for name in narrow})
        return self._flat.rebuilt(result | {n: result[n].astype(to) for n, to in cast.items()})


def flat_entries(entries: Any) -> Any:
    """Flatten what `save_fields` was given. No structure comes back, so a list stays one field."""
    if not isinstance(entries, Mapping):
        return entries
    # A field that is None is a missing value here, and stays to be refused as one.
    missing = {name: None for name, value in entries.items() if value is None}
    return Flattened(entries, stack=True).leaves | missing


def require_same_shapes(
    shapes: Mapping[str, tuple[int, ...]], result: Mapping[str, Array], remedy: str
) -> None:
    for name in (*shapes, *result):
        if name not in result or shapes.get(name) != result[name].shape:
            own = f"shape {shapes[name]}" if name in shapes else "absent"
            run = f"shape {result[name].shape}" if name in result else "absent"
            raise InvalidInput(
                f"The run's model is not this one: {name!r} is {run} there and {own} here; "
                f"{remedy}."
            )


def _dtype(leaf: Any, otherwise: Array) -> DType:
    """Keras gives a dtype as text, and TensorFlow as an object that can name NumPy's."""
    dtype: Any = getattr(leaf, "dtype", otherwise.dtype)
    try:
        found: DType = np.dtype(getattr(dtype, "as_numpy_dtype", dtype))
    except TypeError:
        return otherwise.dtype
    return found


def _rounded(dtype: DType, values: Array) -> Array:
    return ml_types.widened(values.astype(dtype))
