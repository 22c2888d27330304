"""Reads a branch's audit log."""

from typing import Annotated

from fastapi import APIRouter, Query

from fedgrove_api.context import PREFIX, Limit, Position, Servers
from fedgrove_api.operators.access import OwnBranch
from fedgrove_schema.leaf_api import Reply
from fedgrove_schema.operator_api import AuditEntry

router = APIRouter(prefix=PREFIX, tags=["operator"])


@router.get("/branches/{branch_id}/audit")
async def list_audit(
    branch: OwnBranch,
    backend: Servers,
    entry_type: Annotated[str | None, Query(alias="type", pattern=r"^[a-z_.]+$")] = None,
    limit: Limit = 100,
    before: Position | None = None,
) -> Reply[list[AuditEntry]]:
    """What operators changed and which rounds were lost, newest first."""
    rows = await backend.pool.fetch(
        """
        SELECT id, type, at, operator_id, detail FROM audit
        WHERE branch_id = $1 AND id < coalesce($2, 9223372036854775807)
        AND ($3::text IS NULL OR type = $3)
        ORDER BY id DESC LIMIT $4
        """,
        *(branch.id, before, entry_type, limit),
    )
    entries = [dict(row) for row in rows]
    return Reply(data=[AuditEntry(**entry.pop("detail"), **entry) for entry in entries])
