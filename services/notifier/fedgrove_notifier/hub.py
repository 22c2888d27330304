"""Holds this process's websockets. One task per branch sends the branch's notices to them."""

import asyncio
import contextlib
import logging
import time
from collections import deque
from dataclasses import dataclass
from uuid import UUID

from fastapi import WebSocket, WebSocketDisconnect
from starlette.status import WS_1008_POLICY_VIOLATION

from fedgrove_backend.auth.leaves import LeafIdentity, retired
from fedgrove_backend.backend import Backend
from fedgrove_backend.chores import running
from fedgrove_backend.events.outbox import notices_after
from fedgrove_backend.federation import receipts
from fedgrove_backend.telemetry import traces
from fedgrove_notifier.catch_up import catch_up
from fedgrove_notifier.frames import frame_for
from fedgrove_notifier.listeners import HeldResult, Listener, release_held
from fedgrove_schema.events import Event, Notice, ResultReady, RunChanged
from fedgrove_schema.leaf_api import MAX_NOTICES
from fedgrove_schema.problems import Unavailable

logger = logging.getLogger(__name__)


@dataclass
class _Audience:
    listeners: set[Listener]
    woken: asyncio.Event
    resources: contextlib.ExitStack


class Hub:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._audiences: dict[UUID, _Audience] = {}
        #: Results that were sent, each with the time by which a missed ping would have closed its
        #: socket. If the socket is still open then, the result has reached the leaf.
        self._in_flight: deque[tuple[float, Listener, UUID]] = deque()
        self._reached: set[tuple[UUID, UUID]] = set()

    async def serve(self, socket: WebSocket, leaf: LeafIdentity) -> None:
        """Send a leaf what it has missed and then every new notice, until it disconnects."""
        branch_id = leaf.branch_id
        listener = await catch_up(self._backend.pool, leaf)
        await socket.accept()
        audience = self._audiences.get(branch_id) or self._open(branch_id)
        audience.listeners.add(listener)
        audience.woken.set()  # Events may have come since the catch-up was read.
        try:
            async with running(self._send(socket, listener)):
                await _until_gone(socket)
        finally:
            self._note_reached()
            listener.connected = False
            audience.listeners.remove(listener)
            if not audience.listeners:
                self._audiences.pop(branch_id).resources.close()
        with contextlib.suppress(Unavailable):
            await self.record_receipts()  # Record these before the leaf can reconnect.

    async def record_receipts(self) -> None:
        self._note_reached()
        reached = set(self._reached)
        await receipts.record_told(self._backend.pool, reached)
        self._reached -= reached

    async def release_held(self) -> None:
        """Announce held results to the leaves that have caught up, or have waited long enough."""
        listeners = [each for group in self._audiences.values() for each in group.listeners]
        await release_held(self._backend.pool, listeners)

    async def record_presence(self) -> None:
        """Mark the leaves with open sockets as seen, as they make no request while training."""
        present = [each.leaf for group in self._audiences.values() for each in group.listeners]
        if present:
            await self._backend.pool.execute(
                """
                UPDATE leaves SET last_seen_at = now() WHERE id IN (
                    SELECT id FROM leaves
                    JOIN unnest($1::uuid[], $2::bigint[]) AS socket (id, token_changes) USING (id)
                    WHERE token_change <= token_changes FOR NO KEY UPDATE OF leaves SKIP LOCKED
                )
                """,
                [leaf.id for leaf in present],
                [leaf.token_changes for leaf in present],
            )

    async def dismiss_retired(self, branch_id: UUID | None = None) -> None:
        """Close the sockets whose tokens have been revoked, in one branch or in all."""
        audiences = [group for key, group in self._audiences.items() if branch_id in (None, key)]
        listeners = [each for group in audiences for each in group.listeners]
        ended = await retired(self._backend.pool, [each.leaf for each in listeners])
        for listener in listeners:
            if listener.leaf in ended:
                listener.frames.put_nowait(None)

    def _open(self, branch_id: UUID) -> _Audience:
        resources = contextlib.ExitStack()
        woken = resources.enter_context(self._backend.wakeups.watch(branch_id))
        audience = self._audiences[branch_id] = _Audience(set(), woken, resources)
        resources.callback(asyncio.create_task(self._follow(branch_id, audience)).cancel)
        return audience

    async def _follow(self, branch_id: UUID, audience: _Audience) -> None:
        while await audience.woken.wait():
            audience.woken.clear()
            # A listener that joins during the query may need earlier events, so it is served next
            # time.
            listeners = list(audience.listeners)
            try:
                position = min(listener.position for listener in listeners)
                events = await notices_after(self._backend.pool, branch_id, position)
                for event in events:
                    await self._pass_on(
                        event, [x for x in listeners if x.position < event.position]
                    )
                await release_held(self._backend.pool, listeners)
            except Exception as error:
                logger.warning("Reading a branch's notices failed, and is retried: %r", error)
                await asyncio.sleep(0.5)
                audience.woken.set()
                continue
            if len(events) == MAX_NOTICES:
                audience.woken.set()

    async def _pass_on(self, event: Event, listeners: list[Listener]) -> None:
        notice, pool = event.body, self._backend.pool
        assert isinstance(notice, Notice)
        parent = traces.context_of(event.traceparent)
        with traces.span("notify", parent, {"fedgrove.sockets": len(listeners)}):
            if isinstance(notice, ResultReady):
                await self._announce(notice.aggregation_id, listeners)
            else:
                if isinstance(notice, RunChanged):
                    await release_held(pool, listeners, is_last=True)
                frame = frame_for(notice)
                for listener in listeners:
                    listener.frames.put_nowait(frame)
                    if isinstance(notice, RunChanged) and notice.run_status == "stop":
                        listener.held = None  # The next run must not begin from this one's model.
        for listener in listeners:
            listener.position = event.position

    async def _announce(self, lane_id: UUID, listeners: list[Listener]) -> None:
        """Tell the leaves that were in a round of its result, and hold it for the others."""
        lane = await self._backend.pool.fetchrow(
            """
            SELECT number, ARRAY(SELECT leaf_id FROM uploads WHERE lane_id = $1 AND status = 'held')
            FROM lanes WHERE id = $1
            """,
            lane_id,
        )
        if lane is None:  # The branch has just been deleted.
            return
        result, members = HeldResult(lane_id, lane[0], time.monotonic()), set(lane[1])
        for listener in listeners:
            if listener.leaf.id in members:
                listener.tell(result)
            else:
                listener.held = result

    async def _send(self, socket: WebSocket, listener: Listener) -> None:
        settings = self._backend.settings
        with contextlib.suppress(WebSocketDisconnect):
            while frame := await listener.frames.get():
                await socket.send_text(frame.text)
                if frame.result:
                    sure_at = time.monotonic() + settings.ping_interval_s + settings.ping_timeout_s
                    self._in_flight.append((sure_at, listener, frame.result))
            await socket.close(WS_1008_POLICY_VIOLATION, "The leaf's token was revoked.")

    def _note_reached(self) -> None:
        while self._in_flight and self._in_flight[0][0] <= time.monotonic():
            _, listener, result = self._in_flight.popleft()
            if listener.connected:
                self._reached.add((result, listener.leaf.id))


async def _until_gone(socket: WebSocket) -> None:
    """Wait for the socket to close. A leaf's messages are ignored, and limited to one a second."""
    began, heard = time.monotonic(), 0
    while (await socket.receive())["type"] != "websocket.disconnect":
        heard += 1
        if heard > 100 + time.monotonic() - began:
            await socket.close(
                WS_1008_POLICY_VIOLATION, "Too many messages; a leaf need send none."
            )
            return
