"""A process's connections to the three servers."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from fedgrove_backend.db.pool import DATABASE_OUTAGES, Pool, open_pool
from fedgrove_backend.events.bus import Bus
from fedgrove_backend.events.outbox import Outbox
from fedgrove_backend.events.wakeups import Wakeups
from fedgrove_backend.federation.quota import Quota
from fedgrove_backend.settings import Settings
from fedgrove_backend.storage.store import ObjectStore
from fedgrove_schema.problems import Unavailable

#: These errors mean that a server is down, so the work can be tried again.
OUTAGES = (Unavailable, *DATABASE_OUTAGES)


@dataclass(frozen=True)
class Backend:
    settings: Settings
    pool: Pool
    store: ObjectStore
    bus: Bus
    outbox: Outbox
    wakeups: Wakeups
    quota: Quota

    async def check(self) -> None:
        """Raise unless all three servers answer."""
        self.bus.check()
        await self.pool.execute("SELECT 1")
        await asyncio.to_thread(self.store.check)


@asynccontextmanager
async def connect(settings: Settings) -> AsyncIterator[Backend]:
    store, bus = ObjectStore(settings), Bus(settings)
    async with open_pool(settings) as pool:
        quota = Quota(pool, settings.max_branch_bytes)
        try:
            yield Backend(settings, pool, store, bus, Outbox(pool, bus), Wakeups(pool), quota)
        finally:
            store.close()
