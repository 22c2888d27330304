"""A branch's open lane. The caller holds the branch's lock."""

from dataclasses import dataclass, field
from typing import Self
from uuid import UUID, uuid4

from fedgrove_backend.events.outbox import Transaction
from fedgrove_backend.federation.branches import BranchState
from fedgrove_schema.events import LaneReady, UploadReplaced
from fedgrove_schema.services import Learning

_SMALL_LANE_BYTES = 64 * 1024**2
#: How long a lane that no worker has taken waits before it is announced again.
_ANNOUNCE_AGAIN_S = 5


@dataclass
class OpenLane:
    transaction: Transaction
    branch: BranchState
    #: None until an upload needs the lane.
    id: UUID | None = None
    leaves: set[UUID] = field(default_factory=set)
    age_s: float = 0
    #: How many lanes this transaction has closed.
    closed: int = 0

    @classmethod
    async def settled(cls, transaction: Transaction, branch: BranchState) -> Self:
        """Return the lane once time has had its effect: expired uploads gone, a due lane closed."""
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

    async def make_room(self, leaf_id: UUID) -> UUID:
        """Give the leaf a place, in place of any upload it had there, and return the lane's id."""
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
        if self.branch.run_status != "start":
            return False
        service, count = self.branch.service, len(self.leaves)
        if isinstance(service, Learning) and service.round_deadline_s and service.min_files:
            late = self.age_s >= service.round_deadline_s and count >= service.min_files
            return late or count >= service.files_per_aggregation
        return count >= service.files_per_aggregation


async def announce_next(transaction: Transaction, branch_id: UUID) -> None:
    """Call a worker to the branch's oldest pending lane, unless one has it or was just called."""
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
