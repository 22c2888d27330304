"""A process's connections to the three servers, and the chores that keep them useful."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from fedgrove_backend.db import pool as database
from fedgrove_backend.events.bus import Bus
from fedgrove_backend.events.outbox import Outbox
from fedgrove_backend.events.wakeups import Wakeups
from fedgrove_backend.federation.quota import Quota
from fedgrove_backend.settings import Settings
from fedgrove_backend.storage.store import ObjectStore
from fedgrove_schema.problems import Unavailable

logger = logging.getLogger(__name__)


#: Errors that say a server is down, not that the work was wrong.
OUTAGES = (Unavailable, *database.OUTAGES)


@dataclass(frozen=True)
class Backend:
    settings: Settings
    pool: database.Pool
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
    async with database.connect(settings) as pool:
        quota = Quota(pool, settings.max_branch_bytes)
        try:
            yield Backend(settings, pool, store, bus, Outbox(pool, bus), Wakeups(pool), quota)
        finally:
            store.close()


@asynccontextmanager
async def running(*chores: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """Run endless chores for the length of the block."""
    tasks = [asyncio.create_task(chore) for chore in chores]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def every[*Ts](
    interval_s: float, chore: Callable[[*Ts], Awaitable[object]], *given: *Ts
) -> None:
    """Repeat a chore for ever. One that fails is logged, and gets its next turn."""
    waiting = False
    while True:
        try:
            await chore(*given)
            waiting = False
        except OUTAGES as outage:
            if not waiting:
                logger.warning("%s must wait for a server: %r", chore.__qualname__, outage)
            waiting = True
        except database.Mismatch as mismatch:
            logger.error("%s is left undone. %s", chore.__qualname__, mismatch)
        except Exception:
            logger.exception("%s failed", chore.__qualname__)
        await asyncio.sleep(interval_s)
