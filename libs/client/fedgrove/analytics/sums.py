"""The fields of `client.sum`, which name their own operation and so need no operator."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fedgrove.analytics.columns import as_fields
from fedgrove.archives import named_arrays
from fedgrove.errors import InvalidInput
from fedgrove_schema.layout import Array, fixed_name

#: Sites hold the same quantity in types of different widths, so each is sent in the widest.
_WIDEST = {"b": np.int64, "i": np.int64, "u": np.int64, "f": np.float64, "c": np.complex128}


def summands(values: Mapping[Any, Any]) -> dict[str, Array]:
    """Return a field for each of the values, in their order."""
    if not hasattr(values, "items"):
        raise InvalidInput(f"Give a dict of numbers or arrays, not a {type(values).__name__}.")
    named = {str(key): value for key, value in values.items()}
    if len(named) < len(values.keys()):
        raise InvalidInput("Two of the values have the same name; give each its own.")
    arrays = named_arrays(as_fields(named))
    return {fixed_name("sum", name): _widened(name, array) for name, array in arrays.items()}


def _widened(name: str, array: Array) -> Array:
    if array.dtype.kind not in _WIDEST:
        raise InvalidInput(f"{name!r} holds text, which has no sum; send numbers.")
    if array.dtype.kind == "u" and array.max(initial=0) > np.iinfo(np.int64).max:
        raise InvalidInput(f"{name!r} does not fit a signed 64-bit integer; send it as a float.")
    if not np.isfinite(array).all():
        raise InvalidInput(f"{name!r} is NaN or infinite; leave missing values out of its sum.")
    return array.astype(_WIDEST[array.dtype.kind], copy=False)
