"""Stores each distinct layout once per branch, under its digest."""

from collections.abc import Iterable
from uuid import UUID

from fedgrove_backend.db.pool import Queryable
from fedgrove_schema.layout import Layout


async def save(database: Queryable, branch_id: UUID, layouts: Iterable[Layout]) -> None:
    by_digest = {layout.digest: layout for layout in layouts}
    # Checking first avoids sending a large layout again with every upload.
    known = await database.fetch(
        "SELECT digest FROM layouts WHERE branch_id = $1 AND digest = ANY($2)",
        *(branch_id, list(by_digest)),
    )
    for digest in by_digest.keys() - {row[0] for row in known}:
        await database.execute(
            "INSERT INTO layouts VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING",
            *(branch_id, digest, by_digest[digest].as_json, by_digest[digest].is_fixed),
        )


async def load(database: Queryable, branch_id: UUID, digests: Iterable[str]) -> dict[str, Layout]:
    rows = await database.fetch(
        "SELECT digest, fields FROM layouts WHERE branch_id = $1 AND digest = ANY($2)",
        *(branch_id, list(set(digests))),
    )
    return {row[0]: Layout.from_json(row[1]) for row in rows}
