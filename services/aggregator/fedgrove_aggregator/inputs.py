"""Takes a pending lane under a lease, so that one worker owns it and a dead one loses it."""

from dataclasses import dataclass
from typing import NamedTuple
from uuid import UUID, uuid4

from fedgrove_aggregation.refusals.messages import Sender
from fedgrove_backend.db.pool import Pool
from fedgrove_backend.federation import branches, layouts
from fedgrove_backend.federation.branches import BranchState
from fedgrove_backend.storage.store import StoredObject
from fedgrove_schema.layout import Layout
from fedgrove_schema.problems import NotFound


class Lease(NamedTuple):
    branch_id: UUID
    lane_id: UUID
    id: UUID
    #: Counts the workers that took the lane and neither finished nor gave it back, and this one.
    attempt: int


class Upload(NamedTuple):
    sender: Sender
    payload: StoredObject
    traceparent: str | None


@dataclass(frozen=True)
class RoundInputs:
    branch: BranchState
    #: In order of arrival.
    uploads: list[Upload]
    #: The layout of the run's model, once it has one.
    model_layout: Layout | None


async def claim(pool: Pool, lane_id: UUID, lease_s: float, attempts: range) -> Lease | None:
    """Take the lane if it is pending, unowned and next: a branch's rounds finish in order.

    `attempts` is how many it may have had already.
    """
    row = await pool.fetchrow(
        """
        UPDATE lanes SET lease_id = $2, attempts = attempts + 1,
            lease_until = clock_timestamp() + $3 * interval '1 s'
        WHERE id = $1 AND status = 'pending' AND attempts >= $4 AND attempts < $5
        AND (lease_id IS NULL OR lease_until <= clock_timestamp())
        AND NOT EXISTS (
            SELECT FROM lanes earlier WHERE earlier.branch_id = lanes.branch_id
            AND earlier.status = 'pending' AND earlier.number < lanes.number
        )
        -- A lease that a crash forgets is only taken again, so it need not wait for the disk.
        RETURNING branch_id, id, lease_id, attempts, set_config('synchronous_commit', 'off', true)
        """,
        *(lane_id, uuid4(), lease_s, attempts.start, attempts.stop),
    )
    return Lease(*row[:4]) if row else None


async def attempts_made(pool: Pool, lane_id: UUID) -> int:
    query = "SELECT attempts FROM lanes WHERE id = $1 AND status = 'pending'"
    return await pool.fetchval(query, lane_id) or 0


async def renew(pool: Pool, lease: Lease, lease_s: float) -> bool:
    """Return whether the lane is still this worker's to finish."""
    return bool(
        await pool.fetchval(
            """
            UPDATE lanes SET lease_until = clock_timestamp() + $3 * interval '1 s'
            WHERE id = $1 AND lease_id = $2 AND status = 'pending' RETURNING true
            """,
            *(lease.lane_id, lease.id, lease_s),
        )
    )


async def give_back(pool: Pool, lease: Lease) -> None:
    """Release a lane that is not to blame. The sweeper announces it again."""
    await pool.execute(
        """
        UPDATE lanes SET lease_id = NULL, lease_until = now(), attempts = attempts - 1
        WHERE id = $1 AND lease_id = $2
        """,
        *(lease.lane_id, lease.id),
    )


async def load(pool: Pool, lease: Lease) -> RoundInputs | None:
    """Return None if a stop has voided the lane, or its branch is deleted."""
    async with pool.acquire() as sql:
        # In this order: if the uploads are still held, the branch was read within their run.
        try:
            branch = await branches.read(sql, lease.branch_id)
        except NotFound:
            return None
        rows = await sql.fetch(
            """
            SELECT u.id, size, crc, leaf_id, name, layout_digest, traceparent,
                coalesce(weighting, 0) AS weighting, weighting IS NULL AS unweighted
            FROM uploads u JOIN leaves ON leaves.id = leaf_id
            WHERE lane_id = $1 AND status = 'held' ORDER BY arrival
            """,
            lease.lane_id,
        )
        model = branch.run.layout_digest or ""
        known = await layouts.load(sql, branch.id, [model, *(r["layout_digest"] for r in rows)])
    uploads = [
        Upload(
            Sender(
                *(row["leaf_id"], row["name"], known[row["layout_digest"]]),
                *(row["weighting"], row["unweighted"]),
            ),
            StoredObject(id=row["id"], size=row["size"], crc=row["crc"]),
            row["traceparent"],
        )
        for row in rows
    ]
    return RoundInputs(branch, uploads, known.get(model)) if uploads else None
