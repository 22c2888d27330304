"""The routes that give a per-field branch's fields their operations."""

from fedgrove_aggregation.refusals.messages import name_fields
from fedgrove_api.auth.access import Grant, OwnBranch, operator_router
from fedgrove_api.context import CurrentBackend
from fedgrove_api.operators.saving import save_service, valid_service
from fedgrove_backend.events.outbox import Transaction
from fedgrove_backend.federation import branches
from fedgrove_schema.leaf_api import Reply
from fedgrove_schema.operator_api import (
    Assignments,
    Branch,
    Reassignments,
)
from fedgrove_schema.problems import Conflict
from fedgrove_schema.services import PerField

router = operator_router()


@router.put("/branches/{branch_id}/field-primitives")
async def assign(body: Assignments, branch: OwnBranch, backend: CurrentBackend) -> Reply[Branch]:
    """Replace the whole map from field to operation, in any run status."""
    async with backend.outbox.transaction() as transaction:
        service = await _lock_per_field(transaction, branch)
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
            raise Conflict(
                f"Someone else has just changed {name_fields(contested)}, so nothing was saved; "
                "look at their choice, and save again if you still want yours.",
                "changed_meanwhile",
            )
        chosen = saved | {name: change.operation for name, change in body.changes.items()}
        kept = {name: operation for name, operation in chosen.items() if operation is not None}
        changed = valid_service(service.model_dump() | {"field_primitives": kept})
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
