"""Reads a branch's settings, and the layouts that its leaves send."""

from typing import NamedTuple
from uuid import UUID

from fedgrove_backend.db.pool import Queryable, one_row
from fedgrove_backend.federation import layouts
from fedgrove_schema.layout import Layout
from fedgrove_schema.operator_api import Branch


class Senders(NamedTuple):
    """Leaves whose latest uploads have one layout."""

    layout: Layout
    leaves: list[UUID]
    #: They have sent nothing since before the latest round, and rounds can close without them.
    idle: bool


async def load_branch(database: Queryable, branch_id: UUID) -> Branch:
    return Branch(**await one_row(database, "SELECT * FROM branches WHERE id = $1", branch_id))


async def latest_layouts(database: Queryable, branch_id: UUID) -> list[Senders]:
    """Return each layout among the leaves' latest uploads, with the idle leaves' last."""
    # Read from the uploads' own rows, so the list cannot miss an upload that was accepted.
    rows = await database.fetch(
        """
        WITH members AS (
            SELECT id FROM leaves WHERE branch_id = $1 AND token_hash IS NOT NULL
        ), latest AS (
            SELECT upload.* FROM members, LATERAL (
                SELECT leaf_id, lane_id, status, layout_digest, arrival FROM uploads
                JOIN layouts ON (layouts.branch_id, digest) = ($1, layout_digest)
                WHERE leaf_id = members.id AND NOT is_fixed ORDER BY arrival DESC LIMIT 1
            ) AS upload
        ), round AS (
            SELECT min(arrival) AS began FROM uploads WHERE status = 'held' AND lane_id = (
                SELECT lane_id FROM latest JOIN lanes ON lanes.id = lane_id
                WHERE latest.status = 'held' AND number IS NOT NULL ORDER BY number DESC LIMIT 1
            ) AND (SELECT count(*) FROM members) > (
                SELECT (service ->> 'files_per_aggregation')::int FROM branches WHERE id = $1
            )
        )
        SELECT layout_digest, array_agg(leaf_id ORDER BY arrival),
            coalesce(arrival < began, false) AS idle
        FROM latest, round GROUP BY layout_digest, idle ORDER BY idle, min(arrival)
        """,
        branch_id,
    )
    known = await layouts.load(database, branch_id, (row[0] for row in rows))
    return [Senders(known[digest], leaves, idle) for digest, leaves, idle in rows]


async def removed_fields(database: Queryable, branch_id: UUID) -> set[str]:
    """Return the fields that lack an operation because an operator removed it."""
    query = "SELECT names FROM removed_fields WHERE branch_id = $1"
    return set(await database.fetchval(query, branch_id) or ())
