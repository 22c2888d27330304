"""Streams an object of unknown length to the store."""

import asyncio
import contextlib
from collections.abc import Callable
from functools import cached_property
from types import TracebackType
from typing import Self
from uuid import uuid4

from isal.isal_zlib import crc32

from fedgrove_backend.storage.connection import Spooled
from fedgrove_backend.storage.spool import Spool
from fedgrove_backend.storage.store import LostObject, ObjectStore, StoredObject
from fedgrove_schema.problems import Unavailable

PART_BYTES = 16 * 1024**2  # S3 takes up to 10,000 parts, so an object can reach 156 GiB.
_GATHER_BYTES = 128 * 1024
#: With two parts in flight, the store receives one while it flushes the other to disk.
_MOST_IN_FLIGHT = 2


class ObjectWriter:
    """Uploads each full part while the next one is being filled.

    Only whole parts are sent, so a slow sender holds no connection or thread of the store's.
    Unless `finish` succeeds, nothing is left behind.
    """

    def __init__(self, store: ObjectStore, expected_bytes: int = 0) -> None:
        """If the object has about the expected size, a copy is left in the local cache."""
        self._store, self._id = store, uuid4()
        self._size = self._crc = 0
        self._copy = store.local_cache.reserve(expected_bytes) if expected_bytes else None
        #: The spool is a ring buffer that holds this many parts.
        self._spool_parts = max(-(-self._copy.capacity // PART_BYTES) if self._copy else 0, 2)
        #: Small pieces collect here until they are worth one write to the spool.
        self._gathered = bytearray()
        self._upload_id: str | None = None
        self._etags: list[asyncio.Future[str]] = []
        self._is_finished = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, _: BaseException | None, __: TracebackType | None
    ) -> None:
        if self._is_finished:
            return
        try:
            await asyncio.gather(*self._etags, return_exceptions=True)
        finally:
            if self._copy or self._has_spilled:
                self._spool.discard()
        if self._upload_id:
            with contextlib.suppress(Unavailable):
                await self._store.run(self._store.abandon_parts, self._id, self._upload_id)

    async def write(self, data: bytes | memoryview) -> None:
        view = memoryview(data)
        self._crc = crc32(view, self._crc)
        while view:
            if self._filled == PART_BYTES:
                await self._send_part()
            room = PART_BYTES - self._filled
            piece, view = view[:room], view[room:]
            if len(self._gathered) + len(piece) <= _GATHER_BYTES:
                self._gathered += piece
            else:
                self._spool.write(piece, self._flush().span.stop)
            self._size += len(piece)

    async def finish(self) -> StoredObject:
        store = self._store
        if self._etags:
            await self._send_part()
            etags = await asyncio.gather(*self._etags)
            await self._run(store.join_parts, self._id, self._upload_id, etags)
        elif self._has_spilled:
            await store.run(store.put, self._id, self._flush())
        else:
            await store.run(store.put, self._id, self._gathered)
            if self._copy:
                self._flush()
        self._is_finished = True
        if self._copy and self._size <= self._copy.capacity:
            store.local_cache.offer(self._copy, self._id, self._size)
        elif not self._copy and self._has_spilled:
            store.spools.give_back(self._spool)
        return StoredObject(id=self._id, size=self._size, crc=self._crc)

    @cached_property
    def _spool(self) -> Spool:
        return self._copy or self._store.spools.borrow()

    @property
    def _has_spilled(self) -> bool:
        """Whether any of the object has been written to the spool."""
        return self._size > len(self._gathered)

    @property
    def _filled(self) -> int:
        return self._size - len(self._etags) * PART_BYTES

    def _flush(self) -> Spooled:
        """Write the collected pieces to the spool, and return the current part."""
        start = len(self._etags) % self._spool_parts * PART_BYTES
        stop = start + self._filled
        self._spool.write(self._gathered, stop - len(self._gathered))
        self._gathered = bytearray()
        return Spooled(self._spool, range(start, stop))

    async def _send_part(self) -> None:
        """Start to upload the current part, and wait until the spool has room for the next."""
        store, part, most = self._store, self._flush(), min(self._spool_parts - 1, _MOST_IN_FLIGHT)
        self._upload_id = self._upload_id or await self._run(store.begin_parts, self._id)
        if len(self._etags) >= most:
            await self._etags[-most]
        where = {"uploadId": self._upload_id, "partNumber": str(len(self._etags) + 1)}
        self._etags.append(self._run(store.put, self._id, part, where))

    def _run[T](self, call: Callable[..., T], *arguments: object) -> asyncio.Future[T]:
        def for_parts() -> T:
            try:
                return call(*arguments)
            except LostObject:
                raise Unavailable("The object store lost a write in progress; try again.") from None

        return self._store.run(for_parts)
