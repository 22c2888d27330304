"""What an archive holds, apart from its values: the fields' names, types and shapes."""

import hashlib
import json
import math
import re
from collections.abc import Iterable
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type DType = np.dtype[Any]
PayloadKind = Literal["federated_learning", "federated_analytics"]

WEIGHTING = "weighting"
PAYLOAD_KIND = "__bk_payload_kind__"
RESERVED_NAMES = frozenset({WEIGHTING, PAYLOAD_KIND})

#: A field named ``__fg_<operation>:<anything>`` brings its own operation to a per-field branch.
FIXED_PREFIX = "__fg_"

_LAYER = re.compile(r"layer_([0-9]{1,18})")


def layer_name(index: int) -> str:
    return f"layer_{index}"


def name_order(name: str) -> tuple[float, str]:
    """Sort key of a result's fields: layers in numeric order, then the rest by name."""
    layer = _LAYER.fullmatch(name)
    return (int(layer[1]) if layer else math.inf, name)


def fixed_name(operation: str, label: str) -> str:
    return f"{FIXED_PREFIX}{operation}:{label}"


def fixed_operation(name: str) -> str | None:
    """Return the operation that a field's name fixes, or None for an ordinary field."""
    if not name.startswith(FIXED_PREFIX):
        return None
    return name.removeprefix(FIXED_PREFIX).partition(":")[0]


class Field(NamedTuple):
    """One array, little-endian and in C order."""

    name: str
    dtype: DType
    shape: tuple[int, ...]
    #: A buffer, such as a running variance, is averaged but never stepped by the server.
    buffer: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def type_name(self) -> str:
        """The dtype's usual name. A string's width is left out, as leaves may differ in it."""
        return _TYPE_NAMES.get(self.dtype.char) or self.dtype.name


# This table is faster than `dtype.name`, which NumPy computes in Python on every access.
_TYPE_NAMES = {"U": "str", "S": "bytes"} | {char: np.dtype(char).name for char in "?bBhHiIlLefdFD"}


class Layout:
    """The fields of one payload, in the order in which their bytes are stored."""

    def __init__(self, fields: Iterable[Field]) -> None:
        self.fields = tuple(fields)

    @classmethod
    def from_json(cls, text: str) -> Self:
        return cls(
            Field(name, np.dtype(dtype), tuple(shape), buffer)
            for name, dtype, shape, buffer in json.loads(text)
        )

    @cached_property
    def as_json(self) -> str:
        return json.dumps([(f.name, f.dtype.str, f.shape, f.buffer) for f in self.fields])

    @cached_property
    def by_name(self) -> dict[str, Field]:
        return {field.name: field for field in self.fields}

    @cached_property
    def offsets(self) -> dict[str, int]:
        """Where each field's bytes begin in the payload."""
        offsets, offset = {}, 0
        for field in self.fields:
            offsets[field.name] = offset
            offset += field.nbytes
        return offsets

    @cached_property
    def nbytes(self) -> int:
        return sum(field.nbytes for field in self.fields)

    @cached_property
    def digest(self) -> str:
        """A hash of the exact layout, including the order of its fields."""
        return hashlib.sha256(self.as_json.encode()).hexdigest()

    @cached_property
    def signature(self) -> str:
        """A hash without field order or string width. Layouts that share it can be combined."""
        meaning = sorted((f.name, f.type_name, f.shape) for f in self.fields)
        return hashlib.sha256(json.dumps(meaning).encode()).hexdigest()

    @cached_property
    def is_fixed(self) -> bool:
        """Whether the fields' names say which operations combine them."""
        return any(field.name.startswith(FIXED_PREFIX) for field in self.fields)
