"""Writes a branch's audit log."""

from uuid import UUID

from fedgrove_backend.outbox import Transaction


async def record(
    transaction: Transaction,
    branch_id: UUID,
    entry_type: str,
    operator_id: UUID | None = None,
    /,
    **detail: object,
) -> None:
    await transaction.sql.execute(
        "INSERT INTO audit (branch_id, type, operator_id, detail) VALUES ($1, $2, $3, $4)",
        *(branch_id, entry_type, operator_id, detail),
    )
