"""Runs a service's background tasks, which are called chores."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any

from fedgrove_backend.backend import OUTAGES
from fedgrove_backend.db.migrate import Mismatch

logger = logging.getLogger(__name__)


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
    """Repeat a chore for ever. A failure is logged, and the chore runs again as usual."""
    waiting = False
    while True:
        try:
            await chore(*given)
            waiting = False
        except OUTAGES as outage:
            if not waiting:
                logger.warning("%s must wait for a server: %r", chore.__qualname__, outage)
            waiting = True
        except Mismatch as mismatch:
            logger.error("%s is left undone. %s", chore.__qualname__, mismatch)
        except Exception:
            logger.exception("%s failed", chore.__qualname__)
        await asyncio.sleep(interval_s)
