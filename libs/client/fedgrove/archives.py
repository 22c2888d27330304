"""Turns arrays into an archive's bytes and back, without copying all of them at once."""

import hashlib
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from numbers import Number, Real
from pathlib import Path
from typing import Any

import numpy as np

from fedgrove import ml_types
from fedgrove.errors import InvalidInput
from fedgrove_schema.archive import npy
from fedgrove_schema.archive.reader import ArchiveReader, Entry
from fedgrove_schema.archive.writer import ArchiveWriter, archive_bytes
from fedgrove_schema.layout import (
    PAYLOAD_KIND,
    RESERVED_NAMES,
    WEIGHTING,
    Array,
    Field,
    PayloadKind,
    layer_name,
    name_order,
)
from fedgrove_schema.problems import BadArchive, Problem
from fedgrove_system.atomic_files import replacing

#: A model as its layers in order, or any arrays by name.
type Weights = Sequence[Any] | Mapping[str, Any]

PIECE_BYTES = 512 * 1024
_GATHER_BYTES = 128 * 1024


def named_arrays(weights: Weights) -> dict[str, Array]:
    if isinstance(weights, Mapping):
        named = dict(weights)
    elif isinstance(weights, Iterable) and not hasattr(weights, "shape"):
        named = {layer_name(index): layer for index, layer in enumerate(weights)}
    else:
        raise InvalidInput(
            f"Give a list of arrays or a dict of them, not one {type(weights).__name__}."
        )
    if not named:
        raise InvalidInput("There is nothing to send; give at least one array.")
    return {name: _array(name, value) for name, value in named.items()}


def require_positional(name: object, value: Any) -> None:
    """Refuse a pandas object whose index says what its values are, as sites' orders may differ."""
    index: Any = getattr(value, "index", None)
    if hasattr(index, "to_list") and index.to_list() != list(range(len(index))):
        raise InvalidInput(
            f"The field {name!r} has an index, which would be lost, as sites' values are combined "
            "by position; send a field for each entry, as from `.to_dict()`, or put the entries in "
            "one order at every site and send `.to_numpy()`."
        )


def _array(name: object, value: Any) -> Array:
    if not isinstance(name, str) or not name or not name.isprintable():
        raise InvalidInput(f"{name!r} cannot be the name of a field; use printable text.")
    if name in RESERVED_NAMES:
        raise InvalidInput(f"The name {name!r} is reserved; call the field something else.")
    if np.ma.is_masked(value) if type(value) is not np.ndarray else False:
        raise InvalidInput(f"The field {name!r} has masked values; fill them or leave them out.")
    require_positional(name, value)
    try:
        array = ml_types.widened(np.asarray(value))
        npy.check_dtype(array.dtype)
    except BadArchive as fault:
        if array.dtype.hasobject and not array.ndim and not isinstance(value, Number | np.ndarray):
            raise InvalidInput(
                f"The field {name!r} is a {type(value).__name__}, not an array; leave it out."
            ) from None
        raise InvalidInput(f"The field {name!r} {fault}.") from None
    except (ValueError, TypeError, RuntimeError) as error:
        raise InvalidInput(f"The field {name!r} is not an array: {error}") from None
    return array


class Archive:
    """An .npz that is made as it is read. The arrays must not change meanwhile."""

    def __init__(
        self, arrays: Mapping[str, Array], weighting: object, kind: PayloadKind | None = None
    ) -> None:
        self._arrays = dict(arrays)
        if kind:
            self._arrays = {PAYLOAD_KIND: np.array(kind)} | self._arrays
        if weighting is not None:
            self._arrays = {WEIGHTING: np.array([_number(weighting)])} | self._arrays
        # The fields go in the result's order, which lets the server read each upload front to back.
        names = sorted(self._arrays, key=lambda name: (name in arrays, name_order(name)))
        self._fields = [Field(n, self._arrays[n].dtype, self._arrays[n].shape) for n in names]
        self.size = archive_bytes(self._fields)

    def pieces(self) -> Iterator[bytes | memoryview]:
        writer = ArchiveWriter(self._fields)
        for field in self._fields:
            for values in _in_c_order(self._arrays[field.name]):
                yield from writer.feed(values.view(np.uint8).data)
        yield writer.finish()

    def save(self, path: Path) -> str:
        path = path if path.suffix == ".npz" else path.with_name(f"{path.name}.npz")
        with replacing(path) as file:
            file.writelines(self.pieces())
        return str(path)


def _number(weighting: Any) -> float:
    value = weighting.item() if math.prod(getattr(weighting, "shape", (0,))) == 1 else weighting
    if not isinstance(value, Real):
        raise InvalidInput(f"The weighting must be one number, not {type(weighting).__name__}.")
    return float(value)


def _in_c_order(array: Array) -> Iterator[Array]:
    step = max(PIECE_BYTES // array.itemsize, 1)
    if array.flags.c_contiguous:
        flat = array.reshape(-1)
        for start in range(0, array.size, step):
            yield flat[start : start + step]
    elif (row_size := array.size // len(array)) > step:
        for row in array:
            yield from _in_c_order(row)
    else:
        for start in range(0, len(array), step // row_size):
            yield np.ascontiguousarray(array[start : start + step // row_size]).reshape(-1)


def gathered(pieces: Iterable[bytes | memoryview]) -> Iterator[bytes | memoryview]:
    """Join small pieces, so that a model of many small tensors is not a packet for each."""
    small = bytearray()
    for piece in pieces:
        if len(piece) < _GATHER_BYTES:
            small += piece
        if small and max(len(piece), len(small)) >= _GATHER_BYTES:
            yield memoryview(small)
            small = bytearray()
        if len(piece) >= _GATHER_BYTES:
            yield piece
    yield memoryview(small)


def read_arrays(chunks: Iterable[bytes]) -> dict[str, Array]:
    """Return a result's fields, as writable arrays, once every checksum has been verified."""
    reader, arrays = ArchiveReader(), {}
    unfilled = memoryview(b"")
    for chunk in chunks:
        for item in reader.feed(chunk):
            if isinstance(item, Entry):
                array = arrays[item.name] = np.empty(item.header.shape, item.header.dtype)
                unfilled = array.reshape(-1).view(np.uint8).data
            else:
                unfilled[: len(item)] = item
                unfilled = unfilled[len(item) :]
    reader.finish()
    return arrays


def save_verified(chunks: Iterable[bytes], path: Path) -> None:
    reader = ArchiveReader()
    with replacing(path) as file:
        for chunk in chunks:
            for _ in reader.feed(chunk):
                pass
            file.write(chunk)
        reader.finish()


def digest(pieces: Iterable[bytes | memoryview]) -> str:
    sha256 = hashlib.sha256()
    for piece in pieces:
        sha256.update(piece)
    return sha256.hexdigest()


def shapes(pieces: Iterable[bytes | memoryview]) -> dict[str, tuple[int, ...]]:
    """Return the shape of each entry, as far as the archive can be read."""
    reader, found = ArchiveReader(), {}
    with suppress(Problem):  # The server says what is wrong with it.
        for piece in pieces:
            for item in reader.feed(piece):
                if isinstance(item, Entry):
                    found[item.name] = item.header.shape
    return found


def as_given(arrays: dict[str, Array]) -> list[Array] | dict[str, Array]:
    """Return layers as a list, in numeric order, and any other fields by name."""
    layers = [layer_name(index) for index in range(len(arrays))]
    return [arrays[name] for name in layers] if arrays.keys() == set(layers) else arrays
