"""The routes that change a branch's settings."""

from datetime import datetime
from typing import Annotated

from fastapi import Query
from pydantic import AwareDatetime, ValidationError

from fedgrove_aggregation.operations.catalog import OPERATIONS
from fedgrove_aggregation.refusals.messages import name_fields
from fedgrove_api.auth.access import Grant, OwnBranch, operator_router
from fedgrove_api.context import CurrentBackend
from fedgrove_api.operators.quorums import with_quorum
from fedgrove_api.queries.branches import load_branch
from fedgrove_backend.db.pool import one_row
from fedgrove_backend.events.outbox import Transaction
from fedgrove_backend.federation import audit, branches, open_lane, retention
from fedgrove_backend.federation.branches import BranchState
from fedgrove_schema.leaf_api import Reply
from fedgrove_schema.model import explain
from fedgrove_schema.operator_api import (
    Assignments,
    Branch,
    BranchSettings,
    Reassignments,
)
from fedgrove_schema.problems import Conflict, Invalid
from fedgrove_schema.services import MAX_FILES_PER_AGGREGATION, SERVICE, Pacing, PerField, Service

router = operator_router()

LastSeen = Annotated[
    AwareDatetime | None,
    Query(description="The branch's `updated_at` as last read. If it has moved on, 409."),
]


@router.put("/branches/{branch_id}/config")
async def configure(
    body: BranchSettings, branch: OwnBranch, backend: CurrentBackend, updated_at: LastSeen = None
) -> Reply[Branch]:
    """Replace the settings of a stopped branch."""
    async with backend.outbox.transaction() as transaction:
        state = await branches.lock(transaction, branch.id)
        if state.run_status != "stop":
            raise Conflict("These settings change only while the run is stopped; stop it first.")
        await _require_unchanged(transaction, branch, updated_at)
        _require_one_quorum(body.service, state.service)
        await _extend_results(transaction, state, body.service)
        shared = {}
        if "shared_config" in body.model_fields_set:
            shared["model_config"] = body.shared_config or {}
            await transaction.sql.execute(
                "UPDATE branches SET model_config = $2 WHERE id = $1",
                *(branch.id, shared["model_config"]),
            )
        return await _save(transaction, branch, body.service, "branch.configured", **shared)


@router.put("/branches/{branch_id}/field-primitives")
async def assign(body: Assignments, branch: OwnBranch, backend: CurrentBackend) -> Reply[Branch]:
    """Replace the whole map from field to operation, in any run status."""
    async with backend.outbox.transaction() as transaction:
        service = await _lock_per_field(transaction, branch)
        service = service.model_copy(update={"field_primitives": body.field_primitives})
        return await _save(transaction, branch, service, "branch.fields_assigned")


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
        changed = _valid(service.model_dump() | {"field_primitives": kept})
        changes = body.model_dump()["changes"]
        return await _save(transaction, branch, changed, "branch.fields_assigned", changes=changes)


@router.patch("/branches/{branch_id}/pacing")
async def pace(
    body: Pacing, branch: OwnBranch, backend: CurrentBackend, updated_at: LastSeen = None
) -> Reply[Branch]:
    """Change the quorum, the deadline or the expiry during a pause, and keep the run."""
    async with backend.outbox.transaction() as transaction:
        state = await branches.lock(transaction, branch.id)
        if state.run_status == "start":
            raise Conflict(
                "The quorum, deadline and expiry cannot change in mid-round; pause first."
            )
        await _require_unchanged(transaction, branch, updated_at)
        changed = state.service.model_dump() | body.model_dump(exclude_unset=True)
        if body.files_per_aggregation:
            changed.pop("every_leaf", None)
        service = _valid({name: value for name, value in changed.items() if value is not None})
        # The uploads that are waiting get the new expiry too: a long pause is why it is raised.
        await open_lane.set_upload_expiry(transaction, branch.id, service.input_expiry_time_s)
        await _extend_results(transaction, state, service)
        return await _save(transaction, branch, service, "branch.pacing_changed")


def _require_one_quorum(service: Service, saved: Service) -> None:
    """Refuse settings that were read, given a new quorum and sent back with `every_leaf` in."""
    as_given = (saved.files_per_aggregation, MAX_FILES_PER_AGGREGATION)
    if service.every_leaf and saved.every_leaf and service.files_per_aggregation not in as_given:
        raise Invalid(
            "every_leaf overrides files_per_aggregation; leave every_leaf out to set a number, or "
            'give files_per_aggregation as "all".'
        )


async def _extend_results(transaction: Transaction, state: BranchState, service: Service) -> None:
    if service.results_expiry_time_s > state.service.results_expiry_time_s:
        await retention.extend_all(transaction, state.id, service.results_expiry_time_s)


async def _lock_per_field(transaction: Transaction, branch: Grant) -> PerField:
    service = (await branches.lock(transaction, branch.id)).service
    if not isinstance(service, PerField):
        raise Conflict(
            f"The service {service.current!r} takes no field_primitives; use 'per-field'."
        )
    return service


async def _require_unchanged(
    transaction: Transaction, branch: Grant, seen: datetime | None
) -> None:
    if seen and seen != (await load_branch(transaction.sql, branch.id)).updated_at:
        raise Conflict(
            "Someone else has changed the settings since you read them, so nothing was saved; "
            "read them again.",
            "changed_meanwhile",
        )


def _valid(settings: dict[str, object]) -> Service:
    try:
        return SERVICE.validate_python(settings)
    except ValidationError as error:
        raise Invalid(f"The settings would be invalid: {explain(error.errors())}.") from None


async def _save(
    transaction: Transaction, branch: Grant, service: Service, audit_type: str, **detail: object
) -> Reply[Branch]:
    check_operations(service)
    service = await with_quorum(transaction, branch.id, service)
    row = await one_row(
        transaction.sql,
        "UPDATE branches SET service = $2, updated_at = now() WHERE id = $1 RETURNING *",
        *(branch.id, service),
    )
    detail["service"] = service.model_dump()
    await audit.record(transaction, branch.id, audit_type, branch.operator_id, **detail)
    return Reply(data=Branch(**row))


def check_operations(service: Service) -> None:
    chosen = service.field_primitives if isinstance(service, PerField) else {}
    for name, operation in chosen.items():
        if operation not in OPERATIONS:
            raise Invalid(
                f"field_primitives gives {name!r} the unknown operation {operation[:60]!r}; "
                f"choose from {', '.join(OPERATIONS)}.",
                "unknown_operation",
            )
