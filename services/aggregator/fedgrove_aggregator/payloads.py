"""Reads windows of a stored payload, and verifies it once all of it has been read."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from isal.isal_zlib import crc32, crc32_combine

from fedgrove_aggregation.plan import Segment
from fedgrove_backend.spool import Spool
from fedgrove_backend.storage import LostObject, ObjectStore, StoredObject
from fedgrove_backend.storage_link import Reply
from fedgrove_schema.layout import Array, DType, Layout

#: Skipping this much of a response costs about as much as another request.
_WORTH_SKIPPING_BYTES = 1024**2
_SKIPPED = memoryview(bytearray(_WORTH_SKIPPING_BYTES))  # Written by all, and read by none.
READ_AHEAD_BYTES = 1024**2


class Extent(NamedTuple):
    """Consecutive bytes of a payload, and the columns of a segment that they fill."""

    offset: int
    nbytes: int
    dtype: DType
    segment: int
    column: int


def extents(layout: Layout, window: Sequence[Segment]) -> list[Extent]:
    """Return where a window's values lie in payloads of this layout, in the payload's order."""
    found: list[Extent] = []
    for index, segment in enumerate(window):
        column = 0
        for name, start, length in segment.spans:
            dtype = layout.by_name[name].dtype
            offset, nbytes = layout.offsets[name] + start * dtype.itemsize, length * dtype.itemsize
            last = found[-1] if column else None
            if last and last.offset + last.nbytes == offset and last.dtype == dtype:
                found[-1] = Extent(last.offset, last.nbytes + nbytes, dtype, index, last.column)
            else:
                found.append(Extent(offset, nbytes, dtype, index, column))
            column += length
    return sorted(found, key=lambda extent: extent.offset)


class Payload:
    """Its methods block, and one thread uses it at a time."""

    def __init__(
        self, store: ObjectStore, stored: StoredObject, layout: Layout, streamed: bool = False
    ) -> None:
        """One request serves all windows of a payload that is `streamed`, front to back."""
        self.layout = layout
        self._store, self._stored, self._streamed = store, stored, streamed
        self._crc = 0
        self._reply: Reply | None = None
        #: What the reply has yet to give.
        self._coming = range(0)

    def read(self, wanted: Sequence[Extent], rows: Sequence[Array]) -> None:
        """Fill this payload's row of each segment."""
        targets, narrow = [], []
        for offset, nbytes, dtype, segment, column in wanted:
            place = rows[segment][column : column + nbytes // dtype.itemsize]
            if dtype != place.dtype:  # Strings narrower than another leaf's.
                narrow.append((place, place := np.empty(len(place), dtype)))
            targets.append((offset, place.view(np.uint8).data))
        self._fill(targets)
        for offset, target in targets:
            # A CRC is linear, so each range adds its share, in whatever order they are read.
            after = self._stored.size - offset - len(target)
            self._crc ^= crc32_combine(crc32(target), 0, after)
        for wide, values in narrow:
            wide[:] = values

    def holds(self, wanted: Sequence[Extent]) -> bool:
        """Whether reading these needs no request."""
        return not wanted

    def verify(self) -> None:
        if self._crc != self._stored.crc:
            raise LostObject(f"object {self._stored.id} fails its checksum")

    def _fill(self, targets: list[tuple[int, memoryview]]) -> None:
        for nearby in _neighbourhoods(targets):
            start, stop = nearby[0][0], nearby[-1][0] + len(nearby[-1][1])
            if self._reply is None or start != self._coming.start or stop > self._coming.stop:
                self._coming = range(start, self._stored.size if self._streamed else stop)
                self._reply = self._store.open(self._stored, start, self._coming.stop)
            at = start
            for offset, target in nearby:
                if offset > at:
                    self._reply.read_into(_SKIPPED[: offset - at])
                self._reply.read_into(target)
                at = offset + len(target)
            self._coming = range(stop, self._coming.stop)
            if not self._coming:
                self._reply.close()


class ReadAheadPayload(Payload):
    """For a crowded lane, whose windows are too thin to be worth a request to each payload.

    It fetches `READ_AHEAD_BYTES` at a time into its own place in a spool.
    """

    def __init__(
        self, store: ObjectStore, stored: StoredObject, layout: Layout, spool: Spool, place: int
    ) -> None:
        super().__init__(store, stored, layout)
        self._spool, self._base = spool, place * READ_AHEAD_BYTES
        self._held = range(0)

    def holds(self, wanted: Sequence[Extent]) -> bool:
        return all(each.offset in self._held for each in wanted)

    def _fill(self, targets: list[tuple[int, memoryview]]) -> None:
        for offset, target in targets:
            while target:
                if offset not in self._held:
                    self._fetch(offset - offset % READ_AHEAD_BYTES)
                count = min(len(target), self._held.stop - offset)
                self._spool.read_into(target[:count], self._base + offset - self._held.start)
                offset, target = offset + count, target[count:]

    def _fetch(self, start: int) -> None:
        span = range(start, min(start + READ_AHEAD_BYTES, self._stored.size))
        for offset, piece in self._store.pieces(self._stored, span):
            self._spool.write(piece, self._base + offset - start)
        self._held = span


def _neighbourhoods(
    targets: list[tuple[int, memoryview]],
) -> Iterator[list[tuple[int, memoryview]]]:
    first = 0
    for index, (offset, target) in enumerate(targets, 1):
        if (
            index == len(targets)
            or targets[index][0] > offset + len(target) + _WORTH_SKIPPING_BYTES
        ):
            yield targets[first:index]
            first = index
