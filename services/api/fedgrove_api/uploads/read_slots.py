"""Limits how many uploads read at once, so that the rest wait in the kernel's socket buffers."""

import asyncio
from typing import Self

from starlette.types import Message, Receive

READ_SLOTS = 16
#: A slot is held for at most the first time, and released after the second if no bytes come. A slow
#: site therefore delays no other.
_HOLD_S, _IDLE_S = 0.5, 0.02


class ReadSlot:
    """Takes a slot of the shared semaphore before each read, unless it still holds one."""

    def __init__(self, free_slots: asyncio.Semaphore) -> None:
        self._free_slots = free_slots
        self._loop = asyncio.get_running_loop()
        self._ending: asyncio.TimerHandle | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._end()

    async def receive(self, receive: Receive, stalled_s: float) -> Message:
        if self._ending is None:
            await self._free_slots.acquire()
            self._ending = self._loop.call_later(_HOLD_S, self._end)
        idle = self._loop.call_later(_IDLE_S, self._end)
        try:
            async with asyncio.timeout(stalled_s):
                return await receive()
        finally:
            idle.cancel()

    def _end(self) -> None:
        if self._ending:
            self._ending.cancel()
            self._ending = None
            self._free_slots.release()
