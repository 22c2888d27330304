"""Checks a branch's service, and saves it with an entry in the audit log."""

from pydantic import ValidationError

from fedgrove_aggregation.operations.catalog import OPERATIONS
from fedgrove_api.auth.access import Grant
from fedgrove_api.operators.quorums import with_quorum
from fedgrove_backend.db.pool import one_row
from fedgrove_backend.events.outbox import Transaction
from fedgrove_backend.federation import audit
from fedgrove_schema.leaf_api import Reply
from fedgrove_schema.model import explain
from fedgrove_schema.operator_api import (
    Branch,
)
from fedgrove_schema.problems import Invalid
from fedgrove_schema.services import SERVICE, PerField, Service


def valid_service(settings: dict[str, object]) -> Service:
    try:
        return SERVICE.validate_python(settings)
    except ValidationError as error:
        raise Invalid(f"The settings would be invalid: {explain(error.errors())}.") from None


async def save_service(
    transaction: Transaction, branch: Grant, service: Service, audit_type: str, **detail: object
) -> Reply[Branch]:
    check_operations(service)
    service = await with_quorum(transaction, branch.id, service)
    row = await one_row(
        transaction.sql,
        # Not now(), the transaction's start, which may be before the previous save.
        "UPDATE branches SET service = $2, updated_at = clock_timestamp() WHERE id = $1 "
        "RETURNING *",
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
