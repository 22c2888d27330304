"""A lost round as operators read it: the cause, the leaves by name, and the remedy."""

import re
from collections.abc import Sequence
from typing import NamedTuple
from uuid import UUID

from fedgrove_api.queries.leaves import leaf_names
from fedgrove_backend.db.pool import Queryable
from fedgrove_schema.operator_api import Branch
from fedgrove_schema.refusals import Reason
from fedgrove_schema.services import PerField, Service

HEADLINES: dict[Reason, str] = {
    "label_mismatch": "the leaves asked different questions",
    "unassigned_field": "some fields have no operation",
    "field_missing": "the leaves send different fields",
    "field_absent": "no leaf sent an assigned field",
    "shape_mismatch": "the leaves disagree about a shape",
    "dtype_mismatch": "the leaves disagree about a type",
    "must_match": "the leaves disagree about a value",
    "zero_weighting": "weightings are missing or add up to zero",
    "too_few_sites": "too few sites would count in the result",
    "unsupported_operation": "an operation does not fit its field",
    "overflow": "a sum is too large",
    "non_finite": "the result would not be finite",
}
#: The reasons that a change of operation can cure.
_CURED_BY_ASSIGNING = {"unassigned_field", "field_absent", "unsupported_operation"}


class LostRound(NamedTuple):
    aggregation_id: UUID
    #: None if the round failed, which is the platform's fault and not the leaves'.
    reason: Reason | None
    headline: str
    causes: list[str]
    leaves: list[str]
    remedy: str
    fields: Sequence[str] = ()

    def unassigned(self, service: Service) -> list[str]:
        """Return the fields that lost the round for want of an operation, and still lack one."""
        if self.reason != "unassigned_field" or not isinstance(service, PerField):
            return []
        return [name for name in self.fields if name not in service.field_primitives]

    @property
    def needs_assigning(self) -> bool:
        return self.reason in _CURED_BY_ASSIGNING


async def standing(database: Queryable, branch: Branch) -> LostRound | None:
    """Return the run's last finished round, if it was refused or failed."""
    row = await database.fetchrow(
        """
        SELECT id, status, run_number FROM lanes
        WHERE branch_id = $1 AND number IS NOT NULL AND status <> 'pending'
        ORDER BY number DESC LIMIT 1
        """,
        branch.id,
    )
    if row and row["run_number"] == branch.run_number and row["status"] in ("refused", "failed"):
        return await of_round(database, branch.id, row["id"])
    return None


async def of_round(database: Queryable, branch_id: UUID, aggregation_id: UUID) -> LostRound | None:
    entry = await database.fetchval(
        """
        SELECT detail FROM audit WHERE branch_id = $1 AND type LIKE 'aggregator.%'
        AND detail ->> 'aggregation_id' = $2 ORDER BY id DESC LIMIT 1
        """,
        *(branch_id, str(aggregation_id)),
    )
    if entry is None:
        return None
    message, reason = entry["message"], entry.get("reason")
    if reason is None:
        return LostRound(aggregation_id, None, "the server could not combine it", [message], [], "")
    names = {str(key): name for key, name in (await leaf_names(database, branch_id)).items()}
    for leaf_id in names.keys() & re.findall(r"leaf ([0-9a-f-]{36})", message):
        message = message.replace(f"leaf {leaf_id} ({names[leaf_id]})", names[leaf_id])
    # Between the first line and the remedy, each is "reason: what was found".
    found = [line.partition(": ")[2] for line in message.split("\n")[1:-1]]
    found = found or [message]  # The values that it quoted have been erased.
    causes = [
        line[:1].upper() + line[1:] if line.startswith(("the ", "no ")) else line for line in found
    ]
    leaves = sorted(names[leaf_id] for leaf_id in entry["leaves"])
    return LostRound(
        aggregation_id, reason, HEADLINES[reason], causes, leaves, entry["remedy"], entry["fields"]
    )
