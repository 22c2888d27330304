"""Reads the audit log of a branch, a tree or the whole server."""

from typing import Annotated, Literal
from uuid import UUID

from fastapi import APIRouter, Query
from pydantic import AwareDatetime, Field

from fedgrove_api.auth.access import CurrentOperator, OwnBranch, OwnTree
from fedgrove_api.context import PREFIX, CurrentBackend
from fedgrove_backend.db.pool import Queryable
from fedgrove_schema.leaf_api import Reply
from fedgrove_schema.model import Model, Name
from fedgrove_schema.operator_api import MAX_PAGE, AuditEntry

router = APIRouter(prefix=PREFIX, tags=["operator"])

#: A column and the id that it must hold, or None for every entry.
type AuditScope = tuple[Literal["branch_id", "tree_id"], UUID] | None


class AuditFilter(Model):
    type: str | None = Field(
        None, pattern=r"^[a-z_.]+$", description="A type, or a family of them such as `leaf`."
    )
    operator: Name | None = Field(None, description="The name of the operator who acted.")
    since: AwareDatetime | None = None
    until: AwareDatetime | None = Field(None, description="Entries before this time.")
    limit: int = Field(100, ge=1, le=MAX_PAGE)
    before: int | None = Field(None, ge=0, lt=2**63)


Filtered = Annotated[AuditFilter, Query()]


@router.get("/branches/{branch_id}/audit")
async def branch_audit(
    branch: OwnBranch, backend: CurrentBackend, wanted: Filtered
) -> Reply[list[AuditEntry]]:
    """What operators changed and which rounds were lost, newest first."""
    return Reply(data=await read(backend.pool, ("branch_id", branch.id), wanted))


@router.get("/trees/{tree_id}/audit")
async def tree_audit(
    tree: OwnTree, backend: CurrentBackend, wanted: Filtered
) -> Reply[list[AuditEntry]]:
    """The entries of a tree and all its branches, deleted ones included."""
    return Reply(data=await read(backend.pool, ("tree_id", tree.id), wanted))


@router.get("/audit")
async def server_audit(
    operator: CurrentOperator, backend: CurrentBackend, wanted: Filtered
) -> Reply[list[AuditEntry]]:
    """For admins: every entry, with those on accounts, keys and sign-ins."""
    operator.require_admin()
    return Reply(data=await read(backend.pool, None, wanted))


async def read(database: Queryable, place: AuditScope, wanted: AuditFilter) -> list[AuditEntry]:
    conditions: dict[str, object] = {
        "starts_with(type || '.', ${} || '.')": wanted.type,
        "lower(operator_name) = lower(${})": wanted.operator,
        "date_part('epoch', at) >= ${}": wanted.since and wanted.since.timestamp(),
        "date_part('epoch', at) < ${}": wanted.until and wanted.until.timestamp(),
        "id < ${}": wanted.before,
    }
    if place:
        conditions[place[0] + " = ${}"] = place[1]
    given = {test: value for test, value in conditions.items() if value is not None}
    where = " AND ".join(test.format(number) for number, test in enumerate(given, 2)) or "true"
    query = f"SELECT * FROM audit WHERE {where} ORDER BY id DESC LIMIT $1"
    entries = [dict(row) for row in await database.fetch(query, wanted.limit, *given.values())]
    return [AuditEntry(**(entry.pop("detail") | entry)) for entry in entries]
