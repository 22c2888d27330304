"""Tells a corrupt object from an outage of the store.

A store does not report that its disk has corrupted an object: it answers 500, or disconnects in the
middle. An object counts as corrupt if reads keep failing at one offset while a new object can be
written and read.
"""

import asyncio
import contextlib
from uuid import uuid4

from fedgrove_backend.storage.store import LostObject, ObjectStore, StoredObject
from fedgrove_schema.problems import Unavailable

#: With this many, a bad network cannot plausibly fail every read and none of the probes.
_FAILED_READS = 12
_PIECE_BYTES, _STRIDE_BYTES = 64 * 1024, 8 * 1024**2


async def check_readable(
    store: ObjectStore, stored: StoredObject, patience_s: float, span: range | None = None
) -> None:
    """Raise `LostObject` if the object is damaged, and `Unavailable` if the store is unwell."""
    span, failures = range(stored.size) if span is None else span, 0
    await store.run(_probe, store)
    while span:
        count = await store.run(_readable_bytes, store, stored, span[:_STRIDE_BYTES])
        span, failures = span[count:], 0 if count else failures + 1
        if not count:
            await store.run(_probe, store)
            if failures == _FAILED_READS:
                raise LostObject(f"object {stored.id} cannot be read from byte {span.start} on")
            await asyncio.sleep(patience_s / _FAILED_READS)


def _readable_bytes(store: ObjectStore, stored: StoredObject, span: range) -> int:
    count, piece = 0, memoryview(bytearray(_PIECE_BYTES))
    with contextlib.suppress(Unavailable), store.open(stored, span.start, span.stop) as response:
        while wanted := piece[: len(span) - count]:
            response.read_into(wanted)
            count += len(wanted)
    return count


def _probe(store: ObjectStore) -> None:
    probe = StoredObject(id=uuid4(), size=1, crc=0)
    store.put(probe.id, b"\0")
    try:
        with store.open(probe, 0, 1) as response:
            response.read_into(memoryview(bytearray(1)))
    except LostObject:
        raise Unavailable("The object store is losing what it takes; try again shortly.") from None
    store.delete(probe.id)
