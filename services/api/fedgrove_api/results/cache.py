"""Fetches a result from the store once, however many leaves then read it from this process."""

import asyncio
import time
import weakref
from collections.abc import AsyncIterator
from uuid import UUID

from fastapi import Response
from fastapi.responses import StreamingResponse

from fedgrove_api.results.records import Result
from fedgrove_backend.storage import LostObject, ObjectStore, StoredObject
from fedgrove_schema.leaf_api import RESULT_HEADER
from fedgrove_schema.problems import Expired

NPZ_RESPONSE = {"description": "An .npz archive.", "content": {"application/octet-stream": {}}}

_PIECE_BYTES = 256 * 1024
_STRIDE_BYTES = 8 * 1024**2
_KEEP_S = 15


class _Copy:
    """A result on its way into a spool. Readers follow the download as it advances."""

    def __init__(self, store: ObjectStore, stored: StoredObject) -> None:
        self.stored = stored
        self.used_at = time.monotonic()
        self._store = store
        self._spool = store.spools.borrow()
        weakref.finalize(self, store.spools.give_back, self._spool)
        self._ready = self._crc = 0
        self._fetching: asyncio.Future[None] | None = None

    async def read(self, offset: int) -> bytes:
        while self._ready <= offset:
            # One stride at a time, so that a large result shares the store's threads.
            if self._fetching is None or self._fetching.done():
                self._fetching = self._store.run(self._fetch)
            await asyncio.shield(self._fetching)
        return self._spool.read(min(_PIECE_BYTES, self._ready - offset), offset)

    def _fetch(self) -> None:
        start = self._ready
        stop = min(start + _STRIDE_BYTES, self.stored.size)
        if start == stop:
            return
        crc = self._store.copy(self.stored, range(start, stop), self._spool, start, self._crc)
        if stop == self.stored.size and crc != self.stored.crc:
            raise LostObject(f"object {self.stored.id} fails its checksum")
        self._crc, self._ready = crc, stop


class ResultCache:
    """Holds each branch's most recently read result, for as long as leaves keep reading it."""

    def __init__(self, store: ObjectStore) -> None:
        self._store = store
        self._copies: dict[UUID, _Copy] = {}

    async def open(self, branch_id: UUID, stored: StoredObject) -> tuple[_Copy, bytes]:
        """Return a copy with its first piece, which shows that the store has the result."""
        copy = self._copies.get(branch_id)
        if copy is None or copy.stored.id != stored.id:
            copy = self._copies[branch_id] = _Copy(self._store, stored)
        copy.used_at = time.monotonic()
        try:
            return copy, await copy.read(0)
        except LostObject:
            raise Expired(
                "The stored result is missing or damaged; wait for the next.", "result_lost"
            ) from None

    async def respond(self, branch_id: UUID, result: Result, status: int = 200) -> Response:
        copy, first = await self.open(branch_id, result.stored)
        headers = {
            "content-length": str(result.stored.size),
            "content-type": "application/octet-stream",
            "cache-control": "no-store",
            RESULT_HEADER: result.info.model_dump_json(),
        }
        if len(first) == result.stored.size:
            return Response(first, status, headers)

        async def pieces() -> AsyncIterator[bytes]:
            yield first
            offset = len(first)
            while offset < result.stored.size:
                piece = await copy.read(offset)
                offset += len(piece)
                yield piece

        return StreamingResponse(pieces(), status, headers)

    async def evict(self) -> None:
        cutoff = time.monotonic() - _KEEP_S
        self._copies = {key: copy for key, copy in self._copies.items() if copy.used_at > cutoff}
