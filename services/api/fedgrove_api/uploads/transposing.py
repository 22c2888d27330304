"""Turns an array that arrives in Fortran order into C order, in bounded memory and linear time."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from fedgrove_backend.storage.spool import Spool
from fedgrove_schema.layout import Array, Field

_TILE_BYTES = 4 * 1024**2

type _Box = Sequence[range]


class Transposer:
    def __init__(self, field: Field, tile_bytes: int = _TILE_BYTES) -> None:
        self._field, self._tile_bytes = field, tile_bytes
        self._arrived, self._received = Spool(), 0

    def feed(self, values: Array) -> Iterator[memoryview]:
        """Spool the values. Once they are all there, yield the array's bytes in C order.

        An empty piece is yielded after each tile, so that the caller can yield to the event loop.
        """
        self._arrived.write(values.view(np.uint8).data, self._received)
        self._received += values.nbytes
        if self._received < self._field.nbytes:
            return
        turned = Spool()
        for box in self._tiles():
            self._copy(box, turned)
            yield memoryview(b"")
        for offset in range(0, self._received, self._tile_bytes):
            yield memoryview(turned.read(self._tile_bytes, offset))

    def _tiles(self) -> Iterator[_Box]:
        """Yield tiles whose first and last axes are long, so both files have long runs."""
        shape = self._field.shape
        room = max(self._tile_bytes // self._field.dtype.itemsize, 1)
        extents = [1] * len(shape)
        forwards = range(len(shape))
        for axes, most in ((forwards, math.isqrt(room)), (forwards[::-1], room), (forwards, room)):
            for axis in axes:
                others = math.prod(extents) // extents[axis]
                extents[axis] = min(shape[axis], max(most // others, extents[axis]))
        cuts = [
            [range(start, min(start + extent, size)) for start in range(0, size, extent)]
            for size, extent in zip(shape, extents, strict=True)
        ]
        return itertools.product(*cuts)

    def _copy(self, box: _Box, turned: Spool) -> None:
        # Fortran order is C order with the axes reversed.
        tile = np.empty([len(side) for side in reversed(box)], self._field.dtype)
        for run, offset in _runs(tile, box[::-1], self._field.shape[::-1]):
            self._arrived.read_into(run, offset)
        for run, offset in _runs(tile.T.copy(), box, self._field.shape):
            turned.write(run, offset)


def _runs(tile: Array, box: _Box, shape: Sequence[int]) -> Iterator[tuple[memoryview, int]]:
    """Pair each contiguous run of a tile with its offset in a C-order file of the whole array."""
    cut = max((axis for axis, side in enumerate(box) if len(side) < shape[axis]), default=0)
    offsets = np.zeros(1, np.int64)
    for axis, side in enumerate(box):
        offsets = np.add.outer(offsets * shape[axis], side if axis < cut else side[:1]).ravel()
    runs = tile.reshape(len(offsets), -1).view(np.uint8)
    return zip((run.data for run in runs), (offsets * tile.itemsize).tolist(), strict=True)
