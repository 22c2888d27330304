"""The routes that change a branch's settings."""

from datetime import datetime
from typing import Annotated

from fastapi import Query
from pydantic import AwareDatetime

from fedgrove_api.auth.access import Grant, OwnBranch, operator_router
from fedgrove_api.context import CurrentBackend
from fedgrove_api.operators.saving import save_service, valid_service
from fedgrove_api.queries.branches import load_branch
from fedgrove_backend.events.outbox import Transaction
from fedgrove_backend.federation import branches, open_lane, retention
from fedgrove_backend.federation.branches import BranchState
from fedgrove_schema.leaf_api import Reply
from fedgrove_schema.operator_api import (
    Branch,
    BranchSettings,
)
from fedgrove_schema.problems import Conflict, Invalid
from fedgrove_schema.services import MAX_FILES_PER_AGGREGATION, Pacing, Service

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
        return await save_service(transaction, branch, body.service, "branch.configured", **shared)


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
        service = valid_service(
            {name: value for name, value in changed.items() if value is not None}
        )
        # The uploads that are waiting get the new expiry too: a long pause is why it is raised.
        await open_lane.set_upload_expiry(transaction, branch.id, service.input_expiry_time_s)
        await _extend_results(transaction, state, service)
        return await save_service(transaction, branch, service, "branch.pacing_changed")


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


async def _require_unchanged(
    transaction: Transaction, branch: Grant, seen: datetime | None
) -> None:
    if seen and seen != (await load_branch(transaction.sql, branch.id)).updated_at:
        raise Conflict(
            "Someone else has changed the settings since you read them, so nothing was saved; "
            "read them again.",
            "changed_meanwhile",
        )
