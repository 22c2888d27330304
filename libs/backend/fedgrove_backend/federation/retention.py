"""How long a lane's result is kept, and the record of its loss or deletion."""

from uuid import UUID

from fedgrove_backend.db.pool import Queryable
from fedgrove_backend.events.outbox import Transaction


async def keep(transaction: Transaction, branch_id: UUID, lane_id: UUID) -> bool:
    """Keep a result until it is deleted. Return False if there is none to keep."""
    return bool(
        await transaction.sql.fetchval(
            """
            UPDATE lanes SET kept = 'operator' WHERE branch_id = $1 AND id = $2
            AND (kept IS NOT NULL OR expires_at > clock_timestamp()) RETURNING true
            """,
            *(branch_id, lane_id),
        )
    )


async def delete(transaction: Transaction, branch_id: UUID, lane_id: UUID) -> None:
    """Make a result expire now, even if it was kept. The sweeper then deletes it."""
    await transaction.sql.execute(
        """
        UPDATE lanes SET kept = NULL, expires_at = least(expires_at, now())
        WHERE branch_id = $1 AND id = $2 AND status = 'complete'
        """,
        *(branch_id, lane_id),
    )


async def extend_all(transaction: Transaction, branch_id: UUID, expiry_s: int) -> None:
    """Apply a longer expiry to the results that exist. No result's life is shortened."""
    await transaction.sql.execute(
        """
        UPDATE lanes SET expires_at = finished_at + $2 * interval '1 s'
        WHERE branch_id = $1 AND (kept IS NOT NULL OR expires_at > clock_timestamp())
        AND expires_at < finished_at + $2 * interval '1 s'
        """,
        *(branch_id, expiry_s),
    )


async def set_lost(database: Queryable, lane_id: UUID, lost: bool) -> bool:
    """Record whether the store has lost a lane's result, and return whether that is news."""
    query = "UPDATE lanes SET lost = $2 WHERE id = $1 AND lost <> $2 RETURNING true"
    return bool(await database.fetchval(query, lane_id, lost))


async def forget(database: Queryable, object_ids: list[UUID]) -> None:
    """Record that these results have been deleted from the store."""
    await database.execute(
        """
        -- The expiry may have been raised just as the sweeper chose the result.
        UPDATE lanes SET result = NULL, kept = NULL, expires_at = least(expires_at, now())
        WHERE result IS NOT NULL AND (result ->> 'id')::uuid = ANY($1)
        """,
        object_ids,
    )
