"""The dtypes that `ml_dtypes` adds to NumPy for JAX and Keras: bfloat16, float8, int4 and more."""

from functools import cache
from typing import Any

import numpy as np
lazy import ml_dtypes  # It is installed wherever an array has one of its dtypes.

from fedgrove.precision import Capacity
from fedgrove_schema.layout import Array, DType


def is_added(dtype: DType) -> bool:
    return dtype.type.__module__ == "ml_dtypes"


def widened(array: Array) -> Array:
    """Return the same values in a dtype that an archive can hold."""
    if not is_added(array.dtype):
        return array
    name = array.dtype.name
    return array.astype(
        "int8" if "int" in name else "complex64" if "complex" in name else "float32"
    )


@cache
def capacity(dtype: DType) -> Capacity:
    if not is_added(dtype):
        return Capacity.of(dtype)
    library: Any = ml_dtypes  # It has no type annotations.
    if "int" in dtype.name:
        whole = library.iinfo(dtype)
        return Capacity(dtype.name, whole.min, whole.max)
    info = library.finfo(dtype)
    with np.errstate(all="ignore"):
        has_infinity = bool(np.isinf(widened(np.array(np.inf).astype(dtype))))
    bounds = float(info.min), float(info.max), float(info.eps)
    return Capacity(dtype.name, *bounds, has_infinity, "complex" in dtype.name)
