"""Reads a branch's settings, and the layouts that its leaves send."""

from uuid import UUID

from fedgrove_backend.db.pool import Queryable, one_row
from fedgrove_backend.federation import layouts
from fedgrove_schema.layout import Layout
from fedgrove_schema.operator_api import Branch


async def load_branch(database: Queryable, branch_id: UUID) -> Branch:
    return Branch(**await one_row(database, "SELECT * FROM branches WHERE id = $1", branch_id))


async def latest_layouts(database: Queryable, branch_id: UUID) -> list[tuple[Layout, list[UUID]]]:
    """Return each layout among the leaves' latest uploads, with the leaves that sent it."""
    # Read from the uploads' own rows, so the list cannot miss an upload that was accepted.
    rows = await database.fetch(
        """
        SELECT layout_digest, array_agg(leaves.id ORDER BY arrival) FROM leaves, LATERAL (
            SELECT layout_digest, arrival FROM uploads
            JOIN layouts ON (layouts.branch_id, digest) = ($1, layout_digest)
            WHERE leaf_id = leaves.id AND NOT is_fixed ORDER BY arrival DESC LIMIT 1
        ) AS latest
        WHERE leaves.branch_id = $1 AND token_hash IS NOT NULL
        GROUP BY layout_digest ORDER BY min(arrival)
        """,
        branch_id,
    )
    known = await layouts.load(database, branch_id, (row[0] for row in rows))
    return [(known[digest], leaves) for digest, leaves in rows]
