"""Lets calls that arrive together share one trip to the database."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Sequence


class Batcher[K: Hashable, Item, Answer]:
    """Runs one batch per key at a time. An item waits only if a batch is already running."""

    def __init__(self, run: Callable[[K, list[Item]], Awaitable[Sequence[Answer]]]) -> None:
        self._run = run
        self._waiting: dict[K, list[tuple[Item, asyncio.Future[Answer]]]] = {}
        self._tasks: dict[K, asyncio.Task[None]] = {}

    async def submit(self, key: K, item: Item) -> Answer:
        answer: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(key, []).append((item, answer))
        if key not in self._tasks:
            self._tasks[key] = asyncio.create_task(self._drain(key))
        return await answer

    async def _drain(self, key: K) -> None:
        try:
            while batch := self._waiting.pop(key, None):
                await self._answer(key, batch)
        finally:
            del self._tasks[key]

    async def _answer(self, key: K, batch: list[tuple[Item, asyncio.Future[Answer]]]) -> None:
        try:
            answers = await self._run(key, [item for item, _ in batch])
        except Exception as error:
            for _, future in batch:
                if not future.done():
                    future.set_exception(error)
            return
        for (_, future), answer in zip(batch, answers, strict=True):
            if not future.done():
                future.set_result(answer)
