"""The lane that is gathering uploads: who is in it, and when it closes.

A function that takes a `Transaction` expects its caller to hold the branch's lock.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple, Self
from uuid import UUID, uuid4

from fedgrove_backend.db.pool import Queryable, one_row
from fedgrove_backend.events.outbox import Outbox, Transaction
from fedgrove_backend.federation import branches, lanes, setbacks
from fedgrove_backend.federation.branches import BranchState
from fedgrove_schema.events import RunStatus, UploadReplaced, UploadsLeftOut
from fedgrove_schema.services import SERVICE, Learning, Service

#: Whether a held upload counts towards its lane's quorum, as a condition on `uploads`.
IS_PRESENT = "(attended_until IS NULL OR attended_until > statement_timestamp())"

_MEMBER = f"leaf_id, coalesce(weighting, 0) > 0, min_sites, continues, {IS_PRESENT}"


class Member(NamedTuple):
    """What the lane knows of one of its uploads."""

    is_weighted: bool
    min_sites: int
    continues: bool
    #: False while the call that sent it is not waiting for its result.
    is_present: bool


class Newest(NamedTuple):
    """The run's newest lane that has a result, or that is being combined."""

    id: UUID
    number: int
    basis: int
    is_pending: bool


def should_close(
    service: Service, run_status: RunStatus, members: Collection[Member], age_s: float
) -> bool:
    """Return whether an open lane is full, or is past its deadline with enough sites."""
    if run_status != "start":
        return False
    if sum(member.is_present for member in members) >= service.files_per_aggregation:
        return True
    if not (isinstance(service, Learning) and service.round_deadline_s and service.min_files):
        return False
    if age_s < service.round_deadline_s or len(members) < service.min_files:
        return False
    # A lane in which no site counts exposes nobody, and `fedopt` answers it with the model.
    counted = sum(member.is_weighted for member in members)
    return not 0 < counted < max(member.min_sites for member in members)


@dataclass
class OpenLane:
    transaction: Transaction
    branch: BranchState
    newest: Newest | None
    #: The lane has no row, and so no id, until its first upload.
    id: UUID | None = None
    #: The number of the lane whose result its uploads follow, or 0 if they follow none.
    basis: int = 0
    members: dict[UUID, Member] = field(default_factory=dict)
    age_s: float = 0

    @classmethod
    async def settled(cls, transaction: Transaction, branch: BranchState) -> Self:
        """Drop the open lane's expired uploads, close it if it is due, and return what is open."""
        row = await one_row(
            transaction.sql,
            f"""
            WITH lane AS (
                SELECT id, basis, opened_at FROM lanes WHERE branch_id = $1 AND status = 'open'
            ), expired AS (
                UPDATE uploads SET status = 'dropped'
                WHERE lane_id = (SELECT id FROM lane) AND status = 'held'
                AND expires_at <= statement_timestamp()
                RETURNING leaf_id, expires_at > created_at AND {IS_PRESENT} AS ran_out
            )
            SELECT id, basis, EXISTS (SELECT FROM expired) AS has_dropped,
                ARRAY(SELECT leaf_id FROM expired WHERE ran_out) AS ran_out,
                date_part('epoch', statement_timestamp()) - date_part('epoch', opened_at) AS age_s,
                ARRAY(
                    SELECT ({_MEMBER}) FROM uploads WHERE lane_id = lane.id AND status = 'held'
                    AND expires_at > statement_timestamp()
                ) AS members, (
                    SELECT (id, number, basis, status = 'pending') FROM (
                        SELECT * FROM lanes WHERE branch_id = $1 AND number IS NOT NULL
                        AND status IN ('pending', 'complete') ORDER BY number DESC LIMIT 1
                    ) AS last WHERE run_number = $2
                ) AS newest
            FROM (SELECT) AS one LEFT JOIN lane ON true
            """,
            *(branch.id, branch.run_number),
        )
        if row["ran_out"]:
            await setbacks.record(transaction, branch, row["ran_out"], setbacks.expiry(branch))
        if row["has_dropped"]:
            await lanes.restart_deadline(transaction, row["id"])
            return await cls.settled(transaction, branch)
        lane = cls(transaction, branch, row["newest"] and Newest(*row["newest"]), row["id"])
        if row["members"]:
            lane.members = {leaf_id: Member(*rest) for leaf_id, *rest in row["members"]}
            # If the lane that these uploads follow has given no result, they follow the one before.
            lane.basis = min(row["basis"], lane.newest.number if lane.newest else 0)
            lane.age_s = row["age_s"]
            await lane.close_if_due()
        return lane

    async def add(self, leaf_id: UUID, member: Member, basis: int) -> UUID:
        """Add the leaf to the lane, replacing its earlier upload, and return the lane's id."""
        if self.id is None or not self.members:
            self.id, self.basis, self.age_s = self.id or uuid4(), basis, 0
            await lanes.begin(self.transaction, self.branch, self.id, basis)
        if leaf_id in self.members:
            await self.transaction.sql.execute(
                """
                UPDATE uploads SET status = 'replaced', expires_at = now()
                WHERE lane_id = $1 AND leaf_id = $2 AND status = 'held'
                """,
                *(self.id, leaf_id),
            )
            self.transaction.emit(self.branch.id, UploadReplaced(leaf_id=leaf_id))
        self.members[leaf_id] = member
        return self.id

    async def leave_out(self, leaf_ids: Collection[UUID], newest_id: UUID) -> None:
        """Make these leaves' uploads stale. Each then waits for the lane `newest_id` instead."""
        if not leaf_ids:
            return
        await self.transaction.sql.execute(
            """
            UPDATE uploads SET status = 'stale', lane_id = $3
            WHERE lane_id = $1 AND leaf_id = ANY($2) AND status = 'held'
            """,
            *(self.id, list(leaf_ids), newest_id),
        )
        self.members = {key: each for key, each in self.members.items() if key not in leaf_ids}
        self.transaction.emit(self.branch.id, UploadsLeftOut())
        await setbacks.record(
            self.transaction, self.branch, leaf_ids, setbacks.leaving_out(self.branch)
        )

    async def attend(self, file_id: UUID, for_s: float) -> datetime | None:
        """Let a waiting upload count for a while, and return until when."""
        row = await self.transaction.sql.fetchrow(
            """
            UPDATE uploads SET attended_until = clock_timestamp() + $3 * interval '1 s'
            WHERE id = $1 AND lane_id = $2 AND status = 'held' RETURNING leaf_id, attended_until
            """,
            *(file_id, self.id, for_s),
        )
        if row is None:
            return None
        self.members[row[0]] = self.members[row[0]]._replace(is_present=True)
        await self.close_if_due()
        until: datetime = row[1]
        return until

    def is_due(self) -> bool:
        branch = self.branch
        return should_close(branch.service, branch.run_status, self.members.values(), self.age_s)

    async def close_if_due(self) -> None:
        if self.id is None or not self.is_due():
            return
        absent = {leaf_id for leaf_id, member in self.members.items() if not member.is_present}
        await self.leave_out(absent, self.id)
        number = await lanes.close(self.transaction, self.branch.id, self.id)
        self.newest = Newest(self.id, number, self.basis, is_pending=True)
        self.id, self.members, self.age_s = None, {}, 0


async def settle(outbox: Outbox, branch_id: UUID) -> None:
    """Settle a branch's open lane in a transaction of its own."""
    async with outbox.transaction() as transaction:
        await OpenLane.settled(transaction, await branches.lock(transaction, branch_id))


async def branches_to_settle(database: Queryable) -> list[UUID]:
    """Return the branches whose open lane holds an expired upload, or has reached its deadline."""
    rows = await database.fetch(
        f"""
        SELECT b.id, service, run_status, members, first_expiry <= now() AS has_expired,
            date_part('epoch', now()) - date_part('epoch', opened_at) AS age_s
        FROM lanes JOIN branches b ON b.id = lanes.branch_id, LATERAL (
            SELECT array_agg(({_MEMBER})) AS members, min(expires_at) AS first_expiry FROM uploads
            WHERE lane_id = lanes.id AND status = 'held'
        ) AS held
        WHERE lanes.status = 'open' AND members IS NOT NULL AND (
            first_expiry <= now()
            OR opened_at <= now() - (service ->> 'round_deadline_s')::float8 * interval '1 s'
        )
        """
    )
    return [
        branch_id
        for branch_id, service, run_status, members, has_expired, age_s in rows
        if has_expired
        or should_close(
            SERVICE.validate_python(service), run_status, [Member(*m[1:]) for m in members], age_s
        )
    ]


async def withdraw(transaction: Transaction, branch: BranchState, leaf_id: UUID) -> None:
    """Take a leaf's upload out of the open lane, if it has one there."""
    # It gets no life at all, which tells it from an upload whose time ran out.
    await transaction.sql.execute(
        """
        UPDATE uploads SET expires_at = created_at WHERE leaf_id = $2 AND status = 'held'
        AND lane_id = (SELECT id FROM lanes WHERE branch_id = $1 AND status = 'open')
        """,
        *(branch.id, leaf_id),
    )
    await OpenLane.settled(transaction, branch)


async def stop_attending(database: Queryable, file_id: UUID, until: datetime) -> None:
    """Undo the `attend` that returned `until`, unless a later request attends the upload now."""
    await database.execute(
        """
        UPDATE uploads SET attended_until = '-infinity' WHERE id = $1 AND attended_until = $2
        AND EXISTS (SELECT FROM lanes WHERE id = lane_id AND status = 'open')
        """,
        *(file_id, until),
    )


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
