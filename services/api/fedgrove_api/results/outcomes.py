"""Looks up what has become of an upload, and waits for its round to end."""

import asyncio
import contextlib
import time
from typing import Any, NamedTuple
from uuid import UUID

from fedgrove_api.results.records import RESULT_COLUMNS, Result
from fedgrove_backend.auth.leaves import LeafIdentity
from fedgrove_backend.backend import OUTAGES, Backend
from fedgrove_backend.db.batching import Batcher
from fedgrove_backend.federation import lanes, receipts
from fedgrove_schema.leaf_api import Outcome
from fedgrove_schema.problems import NotFound


class UploadState(NamedTuple):
    outcome: Outcome
    result: Result | None = None
    #: For an upload in an open lane: the time until it expires.
    expires_in_s: float | None = None


class _Lookup(NamedTuple):
    leaf_id: UUID
    file_id: UUID
    #: Whether the leaf will be sent the result, if there is one.
    collecting: bool


class Outcomes:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._batcher = Batcher(self._look_up)
        self._recording: set[asyncio.Task[None]] = set()

    async def wait(
        self, leaf: LeafIdentity, file_id: UUID, wait_s: float, collecting: bool
    ) -> UploadState:
        """Return as soon as the upload's round has ended, and after `wait_s` in any case.

        If the upload is stale and the leaf is `collecting`, this follows the lane that superseded
        it.
        """
        wakeups, deadline = self._backend.wakeups, time.monotonic() + wait_s
        with wakeups.watch(leaf.branch_id) as woken:
            while True:
                woken.clear()
                lookup = _Lookup(leaf.id, file_id, collecting)
                state = await self._batcher.submit(leaf.branch_id, lookup)
                if state is None:
                    raise NotFound("This leaf sent no such file; check its id.")
                left_s = deadline - time.monotonic()
                if state.expires_in_s is not None:
                    if state.expires_in_s <= 0:
                        # Settling takes the lock, so no lane closes on an upload reported dropped.
                        await lanes.settle(self._backend.outbox, leaf.branch_id)
                        continue
                    left_s = min(left_s, state.expires_in_s)
                over = state.outcome.status not in ("waiting", "pending")
                if over or left_s <= 0 or wakeups.closing:
                    return state
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(left_s):
                        await woken.wait()

    async def _look_up(self, branch_id: UUID, lookups: list[_Lookup]) -> list[UploadState | None]:
        pool = self._backend.pool
        rows = await pool.fetch(
            f"""
            SELECT u.id, u.leaf_id, u.status AS upload_status, lanes.status, {RESULT_COLUMNS},
                date_part('epoch', u.expires_at - now()) AS expires_in_s,
                lanes.refusal,
                (SELECT count(*) FROM uploads WHERE status = 'held' AND lane_id = (
                    SELECT id FROM lanes WHERE branch_id = $1 AND status = 'open'
                )) AS uploaded,
                (SELECT (service ->> 'files_per_aggregation')::int FROM branches WHERE id = $1)
                    AS needed
            FROM uploads u JOIN lanes ON lanes.id = u.lane_id WHERE u.id = ANY($2)
            """,
            *(branch_id, [lookup.file_id for lookup in lookups]),
        )
        found = {(row["leaf_id"], row["id"]): row for row in rows}
        states = [
            _state(row, lookup.collecting) if (row := found.get(lookup[:2])) else None
            for lookup in lookups
        ]
        reached = [
            (state.result.info.aggregation_id, lookup.leaf_id)
            for lookup, state in zip(lookups, states, strict=True)
            if lookup.collecting and state and state.result
        ]
        if reached:  # The leaves need not wait for this commit.
            task = asyncio.create_task(self._record(reached))
            self._recording.add(task)
            task.add_done_callback(self._recording.discard)
        return states

    async def _record(self, reached: list[tuple[UUID, UUID]]) -> None:
        with contextlib.suppress(*OUTAGES):
            await receipts.record(self._backend.pool, reached, self._backend.settings.link_ttl_s)


def _state(row: Any, collecting: bool) -> UploadState:
    own, lane = row["upload_status"], row["status"]
    followed = own == "held" or (own == "stale" and collecting)
    if not followed:
        return UploadState(Outcome(status=own, aggregation_id=None))
    if lane == "open":
        outcome = Outcome(
            status="waiting", aggregation_id=None, uploaded=row["uploaded"], needed=row["needed"]
        )
        return UploadState(outcome, expires_in_s=row["expires_in_s"])
    status = "expired" if row["expired"] else lane
    outcome = Outcome(status=status, aggregation_id=row["aggregation_id"], refusal=row["refusal"])
    if status != "complete":
        return UploadState(outcome)
    return UploadState(outcome, Result.from_row({**row, "stale": own == "stale"}))
