"""Wakes the requests and sockets in this process that wait for a branch's next notice."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from uuid import UUID

from fedgrove_backend.db.pool import Pool
from fedgrove_schema.events import Event


class Wakeups:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._watchers: dict[UUID, set[asyncio.Event]] = {}
        self._positions: dict[UUID, int] = {}
        #: This is set at shutdown, when waiters should answer with what they have.
        self.closing = False

    @contextmanager
    def watch(self, branch_id: UUID) -> Iterator[asyncio.Event]:
        """Yield a flag that is set on every notice. Clear it, then read the rows, then wait."""
        flag = asyncio.Event()
        watchers = self._watchers.setdefault(branch_id, set())
        watchers.add(flag)
        try:
            yield flag
        finally:
            watchers.remove(flag)
            if not watchers:
                del self._watchers[branch_id]

    async def hear(self, event: Event) -> None:
        self._wake(event.branch_id)

    async def recover(self) -> None:
        """Wake the waiters of branches that have new notices, in case a message was lost."""
        if not self._watchers:
            return
        rows = await self._pool.fetch(
            """
            SELECT id, (
                SELECT max(position) FROM events WHERE branch_id = id AND type LIKE 'notice.%'
            ) FROM unnest($1::uuid[]) AS id
            """,
            list(self._watchers),
        )
        known, self._positions = self._positions, {row[0]: row[1] for row in rows}
        for branch_id, position in self._positions.items():
            if position != known.get(branch_id):
                self._wake(branch_id)

    def close(self) -> None:
        self.closing = True
        for branch_id in self._watchers:
            self._wake(branch_id)

    def _wake(self, branch_id: UUID) -> None:
        for flag in self._watchers.get(branch_id, ()):
            flag.set()
