"""Reads the audit log of a branch, a tree or the whole server."""

import re
from typing import Literal
from uuid import UUID

from pydantic import AwareDatetime, Field

from fedgrove_backend.db.pool import Queryable
from fedgrove_schema.model import Model, Name
from fedgrove_schema.operator_api import MAX_PAGE, AuditEntry

#: A column and the id that it must hold, or None for every entry.
type AuditScope = tuple[Literal["branch_id", "tree_id"], UUID] | None


class AuditFilter(Model):
    type: str | None = Field(
        None, pattern=r"^[a-z_.]+$", description="A type, or a family of them such as `leaf`."
    )
    operator: Name | None = Field(None, description="The name of the operator who acted.")
    operator_part: Name | None = Field(None, description="A part of that name.")
    since: AwareDatetime | None = None
    until: AwareDatetime | None = Field(None, description="Entries before this time.")
    limit: int = Field(100, ge=1, le=MAX_PAGE)
    before: int | None = Field(None, ge=0, lt=2**63)


async def read_audit(
    database: Queryable, scope: AuditScope, wanted: AuditFilter
) -> list[AuditEntry]:
    conditions: dict[str, object] = {
        "starts_with(type || '.', ${} || '.')": wanted.type,
        "operator_name ~ ('^' || ${} || '$')": wanted.operator and _in_any_case(wanted.operator),
        "operator_name ~ ${}": wanted.operator_part and _in_any_case(wanted.operator_part),
        "date_part('epoch', at) >= ${}": wanted.since and wanted.since.timestamp(),
        "date_part('epoch', at) < ${}": wanted.until and wanted.until.timestamp(),
        "id < ${}": wanted.before,
    }
    if scope:
        conditions[scope[0] + " = ${}"] = scope[1]
    given = {test: value for test, value in conditions.items() if value is not None}
    where = " AND ".join(test.format(number) for number, test in enumerate(given, 2)) or "true"
    query = f"SELECT * FROM audit WHERE {where} ORDER BY id DESC LIMIT $1"
    entries = [dict(row) for row in await database.fetch(query, wanted.limit, *given.values())]
    return [AuditEntry(**(entry.pop("detail") | entry)) for entry in entries]


def _in_any_case(text: str) -> str:
    """Return a pattern for the text. PostgreSQL's own folding may know only the letters A to Z."""
    spellings = ({each, each.lower(), each.upper()} for each in text)
    return "".join(f"(?:{'|'.join(map(re.escape, each))})" for each in spellings)
