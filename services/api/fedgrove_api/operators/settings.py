"""The routes that change a branch's settings."""

import json
from datetime import datetime
from typing import Annotated

from fastapi import Query
from pydantic import AwareDatetime

from fedgrove_api.auth.access import Grant, OwnBranch, operator_router
from fedgrove_api.context import CurrentBackend
from fedgrove_api.operators.quorums import with_quorum
from fedgrove_api.operators.saving import save_service, valid_service
from fedgrove_api.queries.branches import load_branch
from fedgrove_backend.events.outbox import Transaction
from fedgrove_backend.federation import branches, open_lane, retention
from fedgrove_schema.leaf_api import Reply
from fedgrove_schema.model import JsonObject
from fedgrove_schema.operator_api import (
    Branch,
    BranchSettings,
)
from fedgrove_schema.problems import ChangedMeanwhile, Conflict, Invalid
from fedgrove_schema.services import MAX_FILES_PER_AGGREGATION, Pacing, Service

router = operator_router()

LastSeen = Annotated[
    AwareDatetime | None,
    Query(
        description="The branch's `updated_at` as last read. If it has moved on, 409. With it, "
        "a request for what is saved already succeeds, and changes nothing."
    ),
]


@router.put("/branches/{branch_id}/config")
async def configure(
    body: BranchSettings, branch: OwnBranch, backend: CurrentBackend, updated_at: LastSeen = None
) -> Reply[Branch]:
    """Replace the settings of a stopped branch."""
    given = "shared_config" in body.model_fields_set
    shared = {"model_config": body.shared_config or {}} if given else {}
    async with backend.outbox.transaction() as transaction:
        saved = await _lock(transaction, branch)
        if updated_at and await _is_saved(transaction, saved, body.service, **shared):
            return Reply(data=saved)
        _require_unchanged(saved, updated_at)
        if saved.run_status != "stop":
            raise Conflict("These settings change only while the run is stopped; stop it first.")
        _require_one_quorum(body.service, saved.service)
        await _extend_results(transaction, saved, body.service)
        if shared:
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
        saved = await _lock(transaction, branch)
        changed = saved.service.model_dump() | body.model_dump(exclude_unset=True)
        if body.files_per_aggregation:
            changed.pop("every_leaf", None)
        try:
            service = valid_service(
                {name: value for name, value in changed.items() if value is not None}
            )
        except Invalid:
            _require_unchanged(saved, updated_at)  # Someone else's change may be the cause.
            raise
        if updated_at and await _is_saved(transaction, saved, service):
            return Reply(data=saved)
        _require_unchanged(saved, updated_at)
        if saved.run_status == "start":
            raise Conflict(
                "The deadline and expiry cannot change in mid-round; pause first or, for the "
                "quorum alone, use `fedgrove run quorum`."
            )
        # The uploads that are waiting get the new expiry too: a long pause is why it is raised.
        await open_lane.set_upload_expiry(transaction, branch.id, service.input_expiry_time_s)
        await _extend_results(transaction, saved, service)
        return await save_service(transaction, branch, service, "branch.pacing_changed")


async def _lock(transaction: Transaction, branch: Grant) -> Branch:
    await branches.lock(transaction, branch.id)
    return await load_branch(transaction.sql, branch.id)


async def _is_saved(
    transaction: Transaction,
    saved: Branch,
    service: Service,
    model_config: JsonObject | None = None,
) -> bool:
    """Whether saving would change nothing, as is the case for a retry."""
    # Compared as text, because 1 == 1.0 == True in Python, and a leaf can tell them apart.
    if model_config is not None and json.dumps(model_config) != json.dumps(saved.shared_config):
        return False
    return await with_quorum(transaction, saved.id, service) == saved.service


def _require_unchanged(saved: Branch, seen: datetime | None) -> None:
    if seen and seen != saved.updated_at:
        raise ChangedMeanwhile(
            "Someone else has changed the settings since you read them, so nothing was saved; "
            "look at their change first."
        )


def _require_one_quorum(service: Service, saved: Service) -> None:
    """Refuse settings that were read, given a new quorum and sent back with `every_leaf` in."""
    as_given = (saved.files_per_aggregation, MAX_FILES_PER_AGGREGATION)
    if service.every_leaf and saved.every_leaf and service.files_per_aggregation not in as_given:
        raise Invalid(
            "every_leaf overrides files_per_aggregation; leave every_leaf out to set a number, or "
            'give files_per_aggregation as "all".'
        )


async def _extend_results(transaction: Transaction, saved: Branch, service: Service) -> None:
    if service.results_expiry_time_s > saved.service.results_expiry_time_s:
        await retention.extend_all(transaction, saved.id, service.results_expiry_time_s)
