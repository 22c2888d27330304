"""Every transition of a lane. No other module writes to the `lanes` table.

    open ──▶ pending ──▶ complete, refused or failed
      └────────┴───────▶ voided

A function that takes a `Transaction` expects its caller to hold the branch's lock.
"""

from dataclasses import dataclass, field
from typing import NamedTuple, Self
from uuid import UUID, uuid4

from fedgrove_backend.db.pool import Queryable
from fedgrove_backend.events.outbox import Outbox, Transaction
from fedgrove_backend.federation import branches
from fedgrove_backend.federation.branches import BranchState
from fedgrove_backend.storage.store import StoredObject
from fedgrove_schema.events import LaneReady, ResultReady, RoundLost, RunStatus, UploadReplaced
from fedgrove_schema.refusals import RefusalNotice
from fedgrove_schema.services import SERVICE, Learning, Service

_SMALL_LANE_BYTES = 64 * 1024**2
#: How long a lane that no worker has taken waits before it is announced again.
_ANNOUNCE_AGAIN_S = 5


class Lease(NamedTuple):
    """A worker's right to finish a pending lane. It lapses unless the worker renews it."""

    branch_id: UUID
    lane_id: UUID
    id: UUID
    #: This is 1 more than the number of workers that died or failed while they held the lane.
    attempt: int


def should_close(service: Service, run_status: RunStatus, uploads: int, age_s: float) -> bool:
    """Return whether an open lane is full, or is past its deadline with enough uploads."""
    if run_status != "start":
        return False
    if uploads >= service.files_per_aggregation:
        return True
    if not (isinstance(service, Learning) and service.round_deadline_s and service.min_files):
        return False
    return age_s >= service.round_deadline_s and uploads >= service.min_files


@dataclass
class OpenLane:
    transaction: Transaction
    branch: BranchState
    #: The lane has no row, and so no id, until its first upload.
    id: UUID | None = None
    leaves: set[UUID] = field(default_factory=set)
    age_s: float = 0
    #: How many lanes this transaction has closed.
    closed: int = 0

    @classmethod
    async def settled(cls, transaction: Transaction, branch: BranchState) -> Self:
        """Drop the open lane's expired uploads, close it if it is due, and return what is open."""
        row = await transaction.sql.fetchrow(
            """
            WITH lane AS (
                SELECT id, opened_at FROM lanes WHERE branch_id = $1 AND status = 'open'
            ), expired AS (
                UPDATE uploads SET status = 'dropped'
                WHERE lane_id = (SELECT id FROM lane) AND status = 'held'
                AND expires_at <= statement_timestamp()
                RETURNING id
            ), kept AS (
                SELECT array_agg(leaf_id) AS leaves, min(created_at) AS first_at FROM uploads
                WHERE lane_id = (SELECT id FROM lane) AND status = 'held'
                AND expires_at > statement_timestamp()
            ), restarted AS (
                -- A deadline counts from the first upload that is still in the lane.
                UPDATE lanes SET opened_at = coalesce(first_at, 'infinity') FROM kept
                WHERE id = (SELECT id FROM lane) AND EXISTS (SELECT FROM expired)
                RETURNING opened_at
            )
            SELECT id, leaves, date_part('epoch', statement_timestamp())
                - date_part('epoch', coalesce((SELECT * FROM restarted), opened_at))
            FROM lane, kept
            """,
            branch.id,
        )
        lane = cls(transaction, branch)
        if row:
            lane.id, lane.leaves, lane.age_s = row[0], set(row[1] or ()), row[2]
            await lane.close_if_due()
        return lane

    async def add(self, leaf_id: UUID) -> UUID:
        """Add the leaf to the lane, replacing its earlier upload, and return the lane's id."""
        sql = self.transaction.sql
        if self.id is None or not self.leaves:
            self.id = self.id or uuid4()
            await sql.execute(
                """
                INSERT INTO lanes (id, branch_id, run_number) VALUES ($1, $2, $3)
                ON CONFLICT (id) DO UPDATE SET opened_at = excluded.opened_at
                """,
                *(self.id, self.branch.id, self.branch.run_number),
            )
        if leaf_id in self.leaves:
            await sql.execute(
                """
                UPDATE uploads SET status = 'replaced', expires_at = now()
                WHERE lane_id = $1 AND leaf_id = $2 AND status = 'held'
                """,
                *(self.id, leaf_id),
            )
            self.transaction.emit(self.branch.id, UploadReplaced(leaf_id=leaf_id))
        self.leaves.add(leaf_id)
        return self.id

    async def close_if_due(self) -> None:
        if not self.is_due():
            return
        await self.transaction.sql.execute(
            """
            WITH branch AS (
                UPDATE branches SET lanes_closed = lanes_closed + 1 WHERE id = $1
                RETURNING lanes_closed
            )
            UPDATE lanes SET status = 'pending', number = lanes_closed,
                closed_at = clock_timestamp(),
                input_bytes = (SELECT sum(size) FROM uploads WHERE lane_id = $2 AND status = 'held')
            FROM branch WHERE id = $2
            """,
            *(self.branch.id, self.id),
        )
        self.id, self.leaves, self.age_s = None, set(), 0
        self.closed += 1
        await announce_next(self.transaction, self.branch.id)

    def is_due(self) -> bool:
        branch = self.branch
        return should_close(branch.service, branch.run_status, len(self.leaves), self.age_s)


async def settle(outbox: Outbox, branch_id: UUID) -> None:
    """Settle a branch's open lane in a transaction of its own."""
    async with outbox.transaction() as transaction:
        await OpenLane.settled(transaction, await branches.lock(transaction, branch_id))


async def branches_to_settle(database: Queryable) -> list[UUID]:
    """Return the branches whose open lane holds an expired upload, or has reached its deadline."""
    rows = await database.fetch(
        """
        SELECT b.id, service, run_status, uploads, first_expiry <= now() AS has_expired,
            date_part('epoch', now()) - date_part('epoch', opened_at) AS age_s
        FROM lanes JOIN branches b ON b.id = lanes.branch_id, LATERAL (
            SELECT count(*) AS uploads, min(expires_at) AS first_expiry FROM uploads
            WHERE lane_id = lanes.id AND status = 'held'
        ) AS held
        WHERE lanes.status = 'open'
        AND (first_expiry <= now() OR service ->> 'round_deadline_s' IS NOT NULL)
        """
    )
    return [
        branch_id
        for branch_id, service, run_status, uploads, has_expired, age_s in rows
        if has_expired or should_close(SERVICE.validate_python(service), run_status, uploads, age_s)
    ]


async def withdraw(transaction: Transaction, branch: BranchState, leaf_id: UUID) -> None:
    """Take a leaf's upload out of the open lane, if it has one there."""
    await transaction.sql.execute(
        """
        UPDATE uploads SET expires_at = now() WHERE leaf_id = $2 AND status = 'held'
        AND lane_id = (SELECT id FROM lanes WHERE branch_id = $1 AND status = 'open')
        """,
        *(branch.id, leaf_id),
    )
    await OpenLane.settled(transaction, branch)


async def set_upload_expiry(transaction: Transaction, branch_id: UUID, expiry_s: int) -> None:
    """Apply a new expiry to the uploads that are waiting in the open lane."""
    await transaction.sql.execute(
        """
        UPDATE uploads SET expires_at = created_at + $2 * interval '1 s'
        WHERE lane_id = (SELECT id FROM lanes WHERE branch_id = $1 AND status = 'open')
        AND status = 'held' AND expires_at > clock_timestamp()
        """,
        *(branch_id, expiry_s),
    )


async def announce_next(transaction: Transaction, branch_id: UUID) -> None:
    """Queue the branch's oldest pending lane, unless it is leased or was just queued."""
    row = await transaction.sql.fetchrow(
        """
        UPDATE lanes SET lease_id = NULL, lease_until = clock_timestamp() + $2 * interval '1 s'
        WHERE id = (
            SELECT id FROM lanes WHERE branch_id = $1 AND status = 'pending'
            ORDER BY number LIMIT 1
        ) AND (lease_until IS NULL OR lease_until <= clock_timestamp())
        RETURNING id, input_bytes
        """,
        *(branch_id, _ANNOUNCE_AGAIN_S),
    )
    if row:
        small = row["input_bytes"] <= _SMALL_LANE_BYTES
        ready = LaneReady(type="lane.small" if small else "lane.large", aggregation_id=row["id"])
        transaction.emit(branch_id, ready)


async def branches_to_announce(database: Queryable) -> list[UUID]:
    """Return the branches with a pending lane whose lease or announcement has lapsed."""
    rows = await database.fetch(
        "SELECT DISTINCT branch_id FROM lanes WHERE status = 'pending' AND lease_until <= now()"
    )
    return [row[0] for row in rows]


async def claim(
    database: Queryable, lane_id: UUID, lease_s: float, attempts: range
) -> Lease | None:
    """Lease a pending lane, unless another worker has it or an earlier lane is still pending.

    The lane is leased only if its number of earlier attempts is within `attempts`.
    """
    row = await database.fetchrow(
        """
        UPDATE lanes SET lease_id = $2, attempts = attempts + 1,
            lease_until = clock_timestamp() + $3 * interval '1 s'
        WHERE id = $1 AND status = 'pending' AND attempts >= $4 AND attempts < $5
        AND (lease_id IS NULL OR lease_until <= clock_timestamp())
        AND NOT EXISTS (
            SELECT FROM lanes earlier WHERE earlier.branch_id = lanes.branch_id
            AND earlier.status = 'pending' AND earlier.number < lanes.number
        )
        -- If a crash loses this lease the lane is just claimed again, so skip the wait for fsync.
        RETURNING branch_id, id, lease_id, attempts, set_config('synchronous_commit', 'off', true)
        """,
        *(lane_id, uuid4(), lease_s, attempts.start, attempts.stop),
    )
    return Lease(*row[:4]) if row else None


async def attempts_made(database: Queryable, lane_id: UUID) -> int:
    query = "SELECT attempts FROM lanes WHERE id = $1 AND status = 'pending'"
    return await database.fetchval(query, lane_id) or 0


async def renew(database: Queryable, lease: Lease, lease_s: float) -> bool:
    """Extend a lease, and return whether this worker still holds it."""
    return bool(
        await database.fetchval(
            """
            UPDATE lanes SET lease_until = clock_timestamp() + $3 * interval '1 s'
            WHERE id = $1 AND lease_id = $2 AND status = 'pending' RETURNING true
            """,
            *(lease.lane_id, lease.id, lease_s),
        )
    )


async def release(database: Queryable, lease: Lease) -> None:
    """End a lease without counting the attempt. The sweeper then announces the lane again."""
    await database.execute(
        """
        UPDATE lanes SET lease_id = NULL, lease_until = now(), attempts = attempts - 1
        WHERE id = $1 AND lease_id = $2
        """,
        *(lease.lane_id, lease.id),
    )


async def is_pending(transaction: Transaction, lane_id: UUID) -> bool:
    query = "SELECT status = 'pending' FROM lanes WHERE id = $1"
    return bool(await transaction.sql.fetchval(query, lane_id))


async def complete(
    transaction: Transaction,
    branch: BranchState,
    lane_id: UUID,
    result: StoredObject,
    round_number: int,
    skipped: bool,
) -> None:
    """Give a pending lane its result, and count the round against the leaves that missed it."""
    await transaction.sql.execute(
        """
        WITH lane AS (
            UPDATE lanes SET status = 'complete', round = $3, skipped = $4, result = $5,
                finished_at = clock_timestamp(),
                expires_at = clock_timestamp() + $6 * interval '1 s'
            WHERE id = $2 RETURNING closed_at
        )
        UPDATE leaves SET rounds_missed = rounds_missed + 1
        WHERE branch_id = $1 AND created_at < (SELECT closed_at FROM lane)
        AND id NOT IN (SELECT leaf_id FROM uploads WHERE lane_id = $2 AND status = 'held')
        """,
        *(branch.id, lane_id, round_number, skipped, result, branch.service.results_expiry_time_s),
    )
    transaction.emit(branch.id, ResultReady(aggregation_id=lane_id))


async def end_without_result(
    transaction: Transaction, branch_id: UUID, lane_id: UUID, refusal: RefusalNotice | None
) -> None:
    """Mark a pending lane as refused or, if there is no `refusal`, as failed."""
    await transaction.sql.execute(
        "UPDATE lanes SET status = $2, refusal = $3, finished_at = clock_timestamp() WHERE id = $1",
        *(lane_id, "refused" if refusal else "failed", refusal),
    )
    transaction.emit(branch_id, RoundLost(aggregation_id=lane_id, refusal=refusal))


async def void_unfinished(transaction: Transaction, branch_id: UUID) -> None:
    """Void the open and pending lanes of a run that is stopping, and expire all its uploads."""
    await transaction.sql.execute(
        """
        WITH voided AS (
            UPDATE lanes SET status = 'voided', finished_at = now()
            WHERE branch_id = $1 AND status IN ('open', 'pending') RETURNING id
        )
        UPDATE uploads SET expires_at = least(expires_at, now()), status = CASE
            WHEN status = 'held' AND lane_id IN (SELECT id FROM voided) THEN 'dropped' ELSE status
        END
        WHERE branch_id = $1 AND stored
        """,
        branch_id,
    )


async def set_result_lost(database: Queryable, lane_id: UUID, lost: bool) -> bool:
    """Record whether the store has lost a lane's result, and return whether that is news."""
    query = "UPDATE lanes SET lost = $2 WHERE id = $1 AND lost <> $2 RETURNING true"
    return bool(await database.fetchval(query, lane_id, lost))


async def forget_results(database: Queryable, object_ids: list[UUID]) -> None:
    """Record that these results have been deleted from the store."""
    await database.execute(
        """
        UPDATE lanes SET result = NULL
        WHERE result IS NOT NULL AND (result ->> 'id')::uuid = ANY($1)
        """,
        object_ids,
    )


async def delete_all(transaction: Transaction, branch_id: UUID, timeout_s: float) -> None:
    query = "DELETE FROM lanes WHERE branch_id = $1"
    await transaction.sql.execute(query, branch_id, timeout=timeout_s)
