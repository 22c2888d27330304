"""Single-use passes for the websocket, whose URL must not carry a lasting secret."""

from uuid import UUID, uuid4

from fedgrove_backend.database import Pool
from fedgrove_backend.leaf_auth import Leaf
from fedgrove_backend.tokens import new_token, token_hash
from fedgrove_schema.leaf_api import Ticket
from fedgrove_schema.problems import Unauthorized


async def issue(pool: Pool, leaf: Leaf, ttl_s: float) -> Ticket:
    ticket, request_id = new_token(), uuid4()
    expires_at = await pool.fetchval(
        "INSERT INTO tickets VALUES ($1, $2, $3, now() + $4 * interval '1 s') RETURNING expires_at",
        *(token_hash(ticket), request_id, leaf.id, ttl_s),
    )
    return Ticket(ticket_id=ticket, request_id=request_id, expires_at=expires_at)


async def redeem(pool: Pool, ticket: str, request_id: str) -> tuple[UUID, UUID]:
    """Use a ticket up, and return its holder's branch and leaf."""
    row = await pool.fetchrow(
        """
        DELETE FROM tickets USING leaves
        WHERE ticket_hash = $1 AND sha256(request_id::text::bytea) = $2 AND expires_at > now()
        AND leaves.id = leaf_id
        RETURNING branch_id, leaf_id
        """,
        *(token_hash(ticket), token_hash(request_id)),
    )
    if row is None:
        raise Unauthorized("The ticket is wrong, used or expired; ask for a new one.")
    return row[0], row[1]
