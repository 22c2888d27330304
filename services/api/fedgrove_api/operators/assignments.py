"""The routes that give a per-field branch's fields their operations."""

from collections.abc import Mapping

from fedgrove_aggregation.bundles import suggested_operation
from fedgrove_aggregation.refusals.findings import name_fields
from fedgrove_api.auth.access import Grant, OwnBranch, operator_router
from fedgrove_api.context import CurrentBackend
from fedgrove_api.operators.saving import save_service, valid_service
from fedgrove_api.queries.branches import load_branch, removed_fields
from fedgrove_backend.events.outbox import Transaction
from fedgrove_backend.federation import branches
from fedgrove_schema.leaf_api import Reply
from fedgrove_schema.operator_api import (
    Assignments,
    Branch,
    Reassignments,
)
from fedgrove_schema.problems import ChangedMeanwhile, Conflict
from fedgrove_schema.services import PerField

router = operator_router()


@router.put("/branches/{branch_id}/field-primitives")
async def assign(body: Assignments, branch: OwnBranch, backend: CurrentBackend) -> Reply[Branch]:
    """Replace the whole map from field to operation, in any run status."""
    async with backend.outbox.transaction() as transaction:
        service = await _lock_per_field(transaction, branch)
        await _note_removals(transaction, branch, service.field_primitives, body.field_primitives)
        service = service.model_copy(update={"field_primitives": body.field_primitives})
        return await save_service(transaction, branch, service, "branch.fields_assigned")


@router.patch("/branches/{branch_id}/field-primitives")
async def reassign(
    body: Reassignments, branch: OwnBranch, backend: CurrentBackend
) -> Reply[Branch]:
    """Change some fields' operations: all of them, or none if another operator got to one first."""
    async with backend.outbox.transaction() as transaction:
        service = await _lock_per_field(transaction, branch)
        saved = service.field_primitives
        contested = [
            name
            for name, change in body.changes.items()
            if saved.get(name) not in (change.was, change.operation)
        ]
        if contested:
            raise ChangedMeanwhile(
                f"Someone else has just changed {name_fields(contested)}, so nothing was saved; "
                "for each, keep your operation or take theirs, and then save."
            )
        chosen = saved | {name: change.operation for name, change in body.changes.items()}
        kept = {name: operation for name, operation in chosen.items() if operation is not None}
        if kept == saved:  # This is a retry, or a colleague has made the same choices.
            return Reply(data=await load_branch(transaction.sql, branch.id))
        changed = valid_service(service.model_dump() | {"field_primitives": kept})
        await _note_removals(transaction, branch, saved, kept)
        changes = body.model_dump()["changes"]
        return await save_service(
            transaction, branch, changed, "branch.fields_assigned", changes=changes
        )


async def _lock_per_field(transaction: Transaction, branch: Grant) -> PerField:
    service = (await branches.lock(transaction, branch.id)).service
    if not isinstance(service, PerField):
        raise Conflict(
            f"The service {service.current!r} takes no field_primitives; use 'per-field'."
        )
    return service


async def _note_removals(
    transaction: Transaction, branch: Grant, before: Mapping[str, str], after: Mapping[str, str]
) -> None:
    """Remember which suggested operations were removed, so that none is pre-filled again."""
    known = await removed_fields(transaction.sql, branch.id)
    removed = (known | set(filter(suggested_operation, before))) - after.keys()
    if removed != known:
        await transaction.sql.execute(
            """
            INSERT INTO removed_fields VALUES ($1, $2)
            ON CONFLICT (branch_id) DO UPDATE SET names = excluded.names
            """,
            *(branch.id, sorted(removed)),
        )
