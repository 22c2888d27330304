"""Writes the audit log."""

from uuid import UUID

from fedgrove_backend.events.outbox import Transaction
from fedgrove_schema.refusals import REFUSAL_AUDIT_TYPE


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
            branch_id, branch_name, tree_id, tree_name, type, operator_id, operator_name, detail
        )
        SELECT b.id, b.name, coalesce(b.tree_id, place), t.name, $2, $3,
            (SELECT name FROM operators WHERE id = $3), $4
        FROM (SELECT $1::uuid AS place) AS given LEFT JOIN branches b ON b.id = place
        LEFT JOIN trees t ON t.id = coalesce(b.tree_id, place)
        """,
        *(place_id, entry_type, operator_id, detail),
    )


async def erase_values(transaction: Transaction, branch_id: UUID, leaf_id: UUID | None) -> None:
    """Erase the values that `must_match` refusals quote of a leaf, or of all a branch's leaves."""
    await transaction.sql.execute(
        """
        UPDATE audit SET detail = jsonb_set(detail::jsonb, '{message}', to_jsonb($4::text))
        WHERE branch_id = $1 AND type = $3 AND detail ->> 'reason' = 'must_match'
        AND ($2::uuid IS NULL OR (detail -> 'leaves')::jsonb ? $2::text)
        """,
        *(branch_id, leaf_id, REFUSAL_AUDIT_TYPE),
        "The sites' values were erased when one of them was deleted.",
    )
