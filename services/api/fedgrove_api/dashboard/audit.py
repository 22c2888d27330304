"""The audit log of a branch, a tree or the server, as a page and as a spreadsheet."""

import io
import json
from collections.abc import AsyncIterator, Callable
from datetime import UTC, date, datetime, time
from typing import Annotated

from defusedcsv import csv  # type: ignore[import-untyped]
from fastapi import Query, Response
from fastapi.responses import StreamingResponse
from pydantic import BeforeValidator, Field

from fedgrove_api.dashboard.audit_sentences import FAMILIES, sentence
from fedgrove_api.dashboard.pages import SignedIn, Visit, page_router
from fedgrove_api.dashboard.paging import older
from fedgrove_api.dashboard.visits import AtBranch, AtTree
from fedgrove_api.queries.audit import AuditFilter, AuditScope, read_audit
from fedgrove_schema.model import Model, Name
from fedgrove_schema.operator_api import MAX_PAGE, AuditEntry

router = page_router()

_A_PAGE = 50
_BLANK_IS_NONE = BeforeValidator(lambda text: text.strip() or None if text else None)


class _FilterForm(Model):
    type: Annotated[str, Field(pattern=r"^[a-z_.]*$")] = ""
    operator: Annotated[Name | None, _BLANK_IS_NONE] = None
    #: These are days in UTC, and both are included.
    since: Annotated[date | None, _BLANK_IS_NONE] = None
    until: Annotated[date | None, _BLANK_IS_NONE] = None
    before: int | None = Field(None, ge=0, lt=2**63)

    def as_filter(self, limit: int, before: int | None) -> AuditFilter:
        return AuditFilter(
            type=self.type or None,
            operator_part=self.operator,
            since=self.since and datetime.combine(self.since, time.min, UTC),
            until=self.until and datetime.combine(self.until, time.max, UTC),
            limit=limit,
            before=before,
        )


Wanted = Annotated[_FilterForm, Query()]


@router.get("/branches/{branch_id}/audit")
@router.get("/branches/{branch_id}/audit.csv")
async def of_branch(visit: AtBranch, form: Wanted) -> Response:
    return await _respond(visit, "branch.html", ("branch_id", visit.grant.id), form)


@router.get("/trees/{tree_id}/audit")
@router.get("/trees/{tree_id}/audit.csv")
async def of_tree(visit: AtTree, form: Wanted) -> Response:
    return await _respond(visit, "tree.html", ("tree_id", visit.grant.id), form)


@router.get("/audit")
@router.get("/audit.csv")
async def of_server(visit: SignedIn, form: Wanted) -> Response:
    visit.caller.require_admin()
    return await _respond(visit, "server.html", None, form)


async def _respond(visit: Visit, frame: str, scope: AuditScope, form: _FilterForm) -> Response:
    if visit.request.url.path.endswith(".csv"):
        headers = {"content-disposition": 'attachment; filename="audit.csv"'}
        return StreamingResponse(_spreadsheet(visit, scope, form), 200, headers, "text/csv")
    found = await read_audit(visit.backend.pool, scope, form.as_filter(_A_PAGE + 1, form.before))
    return await visit.render(
        "audit.html",
        frame=frame,
        entries=[(entry, sentence(entry), _detail(entry)) for entry in found[:_A_PAGE]],
        families=FAMILIES[scope[0] if scope else None],
        form=form,
        older=older(found, _A_PAGE),
    )


async def _spreadsheet(visit: Visit, scope: AuditScope, form: _FilterForm) -> AsyncIterator[str]:
    # Without a byte order mark, Excel does not read the file as UTF-8.
    yield "\ufeff" + _lines([list(_COLUMNS)])
    before = None
    while entries := await read_audit(visit.backend.pool, scope, form.as_filter(MAX_PAGE, before)):
        before = entries[-1].id
        yield _lines([[cell(entry) for cell in _COLUMNS.values()] for entry in entries])


def _lines(rows: list[list[str | None]]) -> str:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(rows)
    return text.getvalue()


def _detail(entry: AuditEntry) -> str:
    return json.dumps(entry.model_extra, ensure_ascii=False) if entry.model_extra else ""


_COLUMNS: dict[str, Callable[[AuditEntry], str | None]] = {
    "at": lambda entry: entry.at.isoformat(),
    "operator": lambda entry: entry.operator_name,
    "type": lambda entry: entry.type,
    "branch": lambda entry: entry.branch_name,
    "summary": sentence,
    "detail": _detail,
    "tree": lambda entry: entry.tree_name,
}
