"""The upload route."""

import asyncio
import contextlib
import time
from functools import partial
from uuid import UUID

from fastapi import APIRouter, Request

from fedgrove_api.context import Wait
from fedgrove_api.results.cache import NPZ_RESPONSE, ResultCache
from fedgrove_api.results.outcomes import Outcomes
from fedgrove_api.uploads import rejections
from fedgrove_api.uploads.admission import admit, earlier_sends, require_started
from fedgrove_api.uploads.decoding import ArchiveDecoder
from fedgrove_api.uploads.integrity import IntegrityCheck
from fedgrove_api.uploads.multipart import MultipartForm
from fedgrove_api.uploads.placing import Arrival
from fedgrove_api.uploads.read_slots import READ_SLOTS, ReadSlot
from fedgrove_backend.auth.leaves import LeafIdentity
from fedgrove_backend.backend import Backend
from fedgrove_backend.db.batching import Batcher
from fedgrove_backend.federation import branches, garbage
from fedgrove_backend.http.routers import CurrentLeaf, leaf_router
from fedgrove_backend.storage.writer import ObjectWriter
from fedgrove_backend.telemetry import traces
from fedgrove_schema.leaf_api import Reply, SdkMetadata, Uploaded
from fedgrove_schema.problems import Problem, Unavailable

#: The longest that one upload may block the event loop, however much its bytes inflate.
_UNYIELDING_S = 0.01
_SMALL_BYTES = 4 * 1024**2

_BODY = {
    "type": "object",
    "required": ["data", "file"],
    "properties": {
        "data": {
            "type": "string",
            "description": "JSON `{leaf_name, metadata}`, where `metadata` is a string of JSON.",
            "examples": ['{"leaf_name": "site", "metadata": "{}"}'],
        },
        "file": {"type": "string", "format": "binary", "description": "An .npz archive."},
    },
}
_OPENAPI = {
    "requestBody": {"required": True, "content": {"multipart/form-data": {"schema": _BODY}}}
}


def router(backend: Backend, outcomes: Outcomes, cache: ResultCache) -> APIRouter:
    routes = leaf_router()
    receiver = _Receiver(backend)

    @routes.post(
        "/file/upload",
        status_code=201,
        response_model=Reply[Uploaded],
        responses={201: {"content": NPZ_RESPONSE["content"]}},
        openapi_extra=_OPENAPI,
    )
    async def upload(request: Request, leaf: CurrentLeaf, wait: Wait = 0) -> object:
        """Put an archive in the branch's open lane. A 201 means it is stored and committed.

        If the lane's result comes within `wait`, the reply is that result instead of the file's id.
        """
        with backend.wakeups.watch(leaf.branch_id) as woken:
            async with rejections.recorded(backend.outbox, leaf):
                uploaded = await receiver.receive(request, leaf)
            # Only a GET ends when its caller hangs up, so only a GET can attend an upload.
            wait = 0 if uploaded.needs_attending else wait
            if wait and not uploaded.stale and not backend.wakeups.closing:
                # Looking up a new upload is pointless until the branch has had an event.
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(min(wait, 1)):
                        await woken.wait()
        if wait:
            state = await outcomes.wait(leaf, uploaded.file_id, wait - 1, collecting=True)
            if state.result:
                return await cache.respond(leaf.branch_id, state.result, 201)
        return Reply(data=uploaded)

    return routes


class _Receiver:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._admissions = Batcher(partial(admit, backend.outbox))
        self._free_slots = asyncio.Semaphore(READ_SLOTS)

    async def receive(self, request: Request, leaf: LeafIdentity) -> Uploaded:
        with ReadSlot(self._free_slots) as slot:
            arrival = await self._read_request(request, leaf, slot)
        if isinstance(arrival, Uploaded):
            return arrival
        # If this raises, the commit may still have happened, so the object is left to the sweeper.
        answer = await self._admissions.submit(leaf.branch_id, arrival)
        if isinstance(answer, Problem) or answer.file_id != arrival.payload.id:
            await self._delete(arrival.payload.id)
        if isinstance(answer, Problem):
            raise answer
        return answer

    async def _delete(self, object_id: UUID) -> None:
        """Delete an object that no row refers to, or leave that to the sweeper."""
        store = self._backend.store
        with contextlib.suppress(Unavailable):
            if not await store.run(store.delete, object_id):
                return
        with contextlib.suppress(Unavailable):
            await garbage.discard_later(self._backend.pool, [object_id], 0)

    async def _read_request(
        self, request: Request, leaf: LeafIdentity, slot: ReadSlot
    ) -> Arrival | Uploaded:
        """Store the file, unless it is known to be a re-send."""
        backend = self._backend
        form = MultipartForm(request, backend.settings, slot)
        metadata = await form.metadata()
        integrity = IntegrityCheck(leaf.id, request.headers, metadata, backend.settings)

        # Admission checks for a re-send and a blocked run under the lock. Checking here too avoids
        # storing a large file in vain, but for a small one the query costs more than it saves.
        small = int(request.headers.get("content-length", _SMALL_BYTES)) < _SMALL_BYTES
        if not small and (first := await self._first_send(leaf, integrity)):
            return first
        try:
            integrity.check_limit()
            await backend.quota.require_room(leaf.branch_id, form.declared_bytes())
            return await self._store(leaf, form, integrity, metadata.fedgrove or SdkMetadata())
        except Problem:
            if small and (first := await self._first_send(leaf, integrity)):
                return first
            raise

    async def _first_send(self, leaf: LeafIdentity, integrity: IntegrityCheck) -> Uploaded | None:
        """Return the first answer if this is a re-send. Otherwise raise if the run is blocked."""
        branch = await branches.read(self._backend.pool, leaf.branch_id)
        if sent := await earlier_sends(self._backend.pool, [integrity.early_resend_key()]):
            if isinstance(first := sent.popitem()[1], Problem):
                raise first
            await self._backend.pool.await_replication()  # The first send's commit may not have.
            return first
        require_started(branch)
        return None

    async def _store(
        self, leaf: LeafIdentity, form: MultipartForm, integrity: IntegrityCheck, sdk: SdkMetadata
    ) -> Arrival:
        decoder = ArchiveDecoder(self._backend.settings, sdk.buffers)
        async with ObjectWriter(self._backend.store, form.declared_bytes()) as writer:
            await form.file(partial(_store_chunk, integrity, decoder, writer))
            resend_key, contents = integrity.verify(), decoder.finish()
            payload = await writer.finish()
        return Arrival(leaf, payload, contents, resend_key, sdk, traces.traceparent())


async def _store_chunk(
    integrity: IntegrityCheck, decoder: ArchiveDecoder, writer: ObjectWriter, chunk: memoryview
) -> None:
    integrity.update(chunk)
    yield_at = time.monotonic() + _UNYIELDING_S
    for piece in decoder.feed(chunk):
        await writer.write(piece)
        if time.monotonic() > yield_at:
            await asyncio.sleep(0)
            yield_at = time.monotonic() + _UNYIELDING_S
