"""Single-use passes for the websocket, whose URL must not carry a lasting secret."""

from uuid import uuid4

from fedgrove_backend.auth.leaves import LeafIdentity
from fedgrove_backend.auth.tokens import new_token, token_hash
from fedgrove_backend.db.pool import Pool
from fedgrove_schema.leaf_api import Ticket
from fedgrove_schema.problems import Unauthorized


async def issue(pool: Pool, leaf: LeafIdentity, ttl_s: float) -> Ticket:
    ticket, request_id = new_token(), uuid4()
    expires_at = await pool.fetchval(
        """
        INSERT INTO tickets VALUES ($1, $2, $3, now() + $4 * interval '1 s', $5)
        RETURNING expires_at
        """,
        *(token_hash(ticket), request_id, leaf.id, ttl_s, leaf.token_changes),
    )
    return Ticket(ticket_id=ticket, request_id=request_id, expires_at=expires_at)


async def redeem(pool: Pool, ticket: str, request_id: str) -> LeafIdentity:
    """Use a ticket up, and return its leaf. Revoking a token also revokes its tickets."""
    row = await pool.fetchrow(
        """
        DELETE FROM tickets USING leaves JOIN branches b ON b.id = branch_id
        WHERE ticket_hash = $1 AND sha256(request_id::text::bytea) = $2 AND expires_at > now()
        AND leaves.id = leaf_id AND token_change <= tickets.token_changes
        RETURNING leaf_id, branch_id, tree_id, tickets.token_changes
        """,
        *(token_hash(ticket), token_hash(request_id)),
    )
    if row is None:
        raise Unauthorized("The ticket is wrong, used or expired; ask for a new one.")
    return LeafIdentity(*row)
