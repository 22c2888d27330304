"""Lets a parser be written as straight-line code, though its input arrives in pieces.

Every read is a generator, which yields None when it must wait for more input.
"""

from collections.abc import Generator
from typing import TypeAlias, TypeVar

from isal import isal_zlib

from fedgrove_schema.problems import BadArchive

T = TypeVar("T")
Reading: TypeAlias = Generator[None, None, T]

_INFLATED_PIECE_BYTES = 256 * 1024


class Source:
    """The archive's bytes."""

    def __init__(self) -> None:
        self.offset = 0
        self.ready = self._chunk = memoryview(b"")

    def feed(self, chunk: bytes | memoryview) -> None:
        self.ready = self._chunk = memoryview(chunk)

    def some(self, most: int) -> Reading[memoryview]:
        while not self.ready:
            yield None
        return self.take(most)

    def exactly(self, count: int) -> Reading[bytes]:
        if len(self.ready) >= count:
            return bytes(self.take(count))
        return (yield from _gather(self, count))

    def take(self, most: int) -> memoryview:
        piece, self.ready = self.ready[:most], self.ready[most:]
        self.offset += len(piece)
        return piece

    def put_back(self, taken: bytes) -> None:
        """Undo the taking of the last few bytes, which may have been of an earlier chunk."""
        self.offset -= len(taken)
        start = len(self._chunk) - len(self.ready) - len(taken)
        if start >= 0:
            self.ready = self._chunk[start:]
        else:
            self.feed(taken + self.ready)


class Inflated:
    """The bytes of one deflated entry. A read costs the same however well they were packed."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._inflater = isal_zlib.decompressobj(-15)

    def some(self, most: int) -> Reading[memoryview]:
        piece = yield from self._inflate(min(most, _INFLATED_PIECE_BYTES))
        if not piece:
            raise BadArchive("holds fewer values than its shape says")
        return memoryview(piece)

    def exactly(self, count: int) -> Reading[bytes]:
        return _gather(self, count)

    def end(self) -> Reading[None]:
        if (yield from self._inflate(1)):
            raise BadArchive("holds more values than its shape says")

    def _inflate(self, most: int) -> Reading[bytes]:
        """Return at least one byte, or none at the end of the entry."""
        inflater = self._inflater
        while not inflater.eof:
            # The inflater copies what it leaves unread, so offer little more than it needs.
            offered = self._source.ready[: most + 1024]
            try:
                piece = inflater.decompress(offered, most)
            except isal_zlib.error:  # type: ignore[misc]  # Its stub omits the base class.
                raise BadArchive("has damaged compressed data") from None
            # It reads ahead, so what is unused at the end may be more than it was just offered.
            self._source.take(len(offered))
            self._source.put_back(
                inflater.unused_data if inflater.eof else inflater.unconsumed_tail
            )
            if piece:
                return piece
            if not inflater.eof and not self._source.ready:
                yield None
        return b""


def _gather(source: Source | Inflated, count: int) -> Reading[bytes]:
    gathered = bytearray()
    while len(gathered) < count:
        gathered += yield from source.some(count - len(gathered))
    return bytes(gathered)
