"""The routes for the audit log of a branch, a tree or the whole server."""

from typing import Annotated

from fastapi import Query

from fedgrove_api.auth.access import CurrentOperator, OwnBranch, OwnTree, operator_router
from fedgrove_api.context import CurrentBackend
from fedgrove_api.queries.audit import AuditFilter, read_audit
from fedgrove_schema.leaf_api import Reply
from fedgrove_schema.operator_api import AuditEntry

router = operator_router()

Filtered = Annotated[AuditFilter, Query()]


@router.get("/branches/{branch_id}/audit")
async def branch_audit(
    branch: OwnBranch, backend: CurrentBackend, wanted: Filtered
) -> Reply[list[AuditEntry]]:
    """What operators changed and which rounds were lost, newest first."""
    return Reply(data=await read_audit(backend.pool, ("branch_id", branch.id), wanted))


@router.get("/trees/{tree_id}/audit")
async def tree_audit(
    tree: OwnTree, backend: CurrentBackend, wanted: Filtered
) -> Reply[list[AuditEntry]]:
    """The entries of a tree and all its branches, deleted ones included."""
    return Reply(data=await read_audit(backend.pool, ("tree_id", tree.id), wanted))


@router.get("/audit")
async def server_audit(
    operator: CurrentOperator, backend: CurrentBackend, wanted: Filtered
) -> Reply[list[AuditEntry]]:
    """For admins: every entry, with those on accounts, keys and sign-ins."""
    operator.require_admin()
    return Reply(data=await read_audit(backend.pool, None, wanted))
