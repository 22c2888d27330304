"""Streams an object of unknown length to the store."""

import asyncio
import contextlib
from collections.abc import Iterator
from types import TracebackType
from typing import Self
from uuid import UUID, uuid4

from isal.isal_zlib import crc32

from fedgrove_backend.spool import Spool, Spools
from fedgrove_backend.storage import LostObject, ObjectStore, StoredObject
from fedgrove_backend.storage_link import Body
from fedgrove_schema.problems import Unavailable

PART_BYTES = 16 * 1024**2  # S3 takes up to 10,000 parts, so an object can reach 160 GiB.
_GATHER_BYTES = 128 * 1024


class _Part:
    """One part, gathered in a spool unless it is small."""

    def __init__(self, spools: Spools) -> None:
        self.size = 0
        self._spools = spools
        self._spool: Spool | None = None
        self._tail = bytearray()

    def add(self, data: memoryview) -> None:
        if len(self._tail) + len(data) <= _GATHER_BYTES:
            self._tail += data
        else:
            self._spool = self._spool or self._spools.borrow()
            self._spool.write(self._tail, self.size - len(self._tail))
            self._spool.write(data, self.size)
            self._tail = bytearray()
        self.size += len(data)

    def put(self, store: ObjectStore, object_id: UUID, **query: str) -> str:
        body = Body(self._tail, self._spool, self.size - len(self._tail))
        etag = store.put(object_id, body, **query)
        if self._spool:
            self._spools.give_back(self._spool)
        return etag


class ObjectWriter:
    """Sends one part while the next one fills.

    Only whole parts are sent, so a slow sender holds no connection or thread of the store's.
    Unless `finish` succeeds, nothing is left behind.
    """

    def __init__(self, store: ObjectStore) -> None:
        self._store = store
        self._id = uuid4()
        self._size = self._crc = 0
        self._part = _Part(store.spools)
        self._upload_id: str | None = None
        self._etags: list[str] = []
        self._sending: asyncio.Future[None] | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, _: BaseException | None, __: TracebackType | None
    ) -> None:
        with contextlib.suppress(Unavailable):
            await self._sent()
        if self._upload_id:
            with contextlib.suppress(Unavailable):
                await self._store.run(self._store.abandon_parts, self._id, self._upload_id)

    async def write(self, data: bytes | memoryview) -> None:
        view = memoryview(data)
        self._crc = crc32(view, self._crc)
        self._size += len(view)
        while view:
            if self._part.size == PART_BYTES:
                await self._sent()
                self._sending = self._store.run(self._send_part, self._part)
                self._part = _Part(self._store.spools)
            room = PART_BYTES - self._part.size
            self._part.add(view[:room])
            view = view[room:]

    async def finish(self) -> StoredObject:
        await self._sent()
        await self._store.run(self._send_last, self._part)
        return StoredObject(id=self._id, size=self._size, crc=self._crc)

    async def _sent(self) -> None:
        sending, self._sending = self._sending, None
        if sending:
            await sending

    def _send_part(self, part: _Part) -> None:
        with _lost_parts():
            self._upload_id = self._upload_id or self._store.begin_parts(self._id)
            where = {"uploadId": self._upload_id, "partNumber": str(len(self._etags) + 1)}
            self._etags.append(part.put(self._store, self._id, **where))

    def _send_last(self, part: _Part) -> None:
        if self._upload_id is None:
            part.put(self._store, self._id)
            return
        self._send_part(part)
        with _lost_parts():
            self._store.join_parts(self._id, self._upload_id, self._etags)
        self._upload_id = None


@contextlib.contextmanager
def _lost_parts() -> Iterator[None]:
    try:
        yield
    except LostObject:
        raise Unavailable("The object store lost a write in progress; try again.") from None
