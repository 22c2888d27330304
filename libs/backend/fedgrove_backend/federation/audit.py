"""Writes the audit log."""

from uuid import UUID

from fedgrove_backend.events.outbox import Transaction


async def record(
    transaction: Transaction,
    place_id: UUID | None,
    entry_type: str,
    operator_id: UUID | None = None,
    /,
    **detail: object,
) -> None:
    """`place_id` is a branch's or a tree's id, or None for what concerns the whole server."""
    await transaction.sql.execute(
        """
        INSERT INTO audit (
            branch_id, branch_name, tree_id, type, operator_id, operator_name, detail
        )
        SELECT b.id, b.name, coalesce(b.tree_id, place), $2, $3,
            (SELECT name FROM operators WHERE id = $3), $4
        FROM (SELECT $1::uuid AS place) AS given LEFT JOIN branches b ON b.id = place
        """,
        *(place_id, entry_type, operator_id, detail),
    )
