"""A lost round as operators read it: the cause, the leaves by name, and the remedy."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from uuid import UUID

from fedgrove_aggregation.operations.catalog import OPERATIONS
from fedgrove_aggregation.refusals.messages import REMEDIES
from fedgrove_backend.db.pool import Queryable
from fedgrove_backend.federation.branches import leaf_names
from fedgrove_schema.names import visible
from fedgrove_schema.operator_api import Branch
from fedgrove_schema.refusals import Advice, Choice, Reason, Way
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
#: The reasons that a leaf which was not in the round could bring up again.
_DIFFERENCES = (
    "unassigned_field",
    "field_missing",
    "shape_mismatch",
    "dtype_mismatch",
    "must_match",
)
_OTHERS_TOO = "The leaves that were not in this round must match the others too."
_LOST = ("refused", "failed")
_NEXT = {
    "pause": "Then start the run, and have the leaves upload again.",
    "start": "Once that is done, have the leaves upload again.",
}


class WayOut(NamedTuple):
    """One way to a result, and what it still needs of the branch's saved operations."""

    text: str
    #: The changes that need no decision, as `PATCH field-primitives` takes them. What must stay as
    #: it is counts too, so that the request fails if a colleague has taken the other way.
    changes: dict[str, dict[str, str | None]]
    #: The fields that need one, each with its label, its saved operation and those to choose from.
    undecided: list[tuple[str, str, str | None, list[str]]]

    @property
    def removals(self) -> int:
        return sum(
            each["operation"] is None and bool(each["was"]) for each in self.changes.values()
        )

    @property
    def assignments(self) -> int:
        return len(self.undecided) + sum(
            each["was"] is None and bool(each["operation"]) for each in self.changes.values()
        )


class LostRound(NamedTuple):
    aggregation_id: UUID
    #: None if the round failed, which is the platform's fault and not the leaves'.
    reason: Reason | None
    headline: str
    causes: list[str]
    #: The names of the sites at fault.
    leaves: list[str]
    advice: Advice
    #: What follows the advice. It depends on the run's status, so a past round has none.
    next_step: str = ""

    @property
    def remedy(self) -> str:
        return f"{self.advice.text} {self.next_step}".strip()

    def ways_out(self, service: Service) -> list[WayOut]:
        saved = service.field_primitives if isinstance(service, PerField) else {}
        return [_way_out(way, saved) for way in self.advice.ways]

    def unassigned(self, service: Service) -> list[str]:
        """Return the fields that need an operation whichever way is taken, and still lack one."""
        if not isinstance(service, PerField):
            return []
        needs = [
            {*way.assign, *(name for choice in way.choose for name in choice.fields)}
            for way in self.advice.ways
        ]
        return sorted(set.intersection(*needs) - service.field_primitives.keys())


def _way_out(way: Way, saved: Mapping[str, str]) -> WayOut:
    wanted: dict[str, str | None] = dict.fromkeys(way.remove)
    wanted |= {name: saved.get(name, each) for name, each in way.assign.items()}
    undecided = [
        (name, visible(name), saved.get(name), choice.operations)
        for choice in way.choose
        for name in choice.fields
        if saved.get(name) not in choice.operations
    ]
    changes = {name: {"was": saved.get(name), "operation": each} for name, each in wanted.items()}
    return WayOut(way.text, changes, undecided)


def _as_things_stand(way: Way, needs: WayOut) -> Way:
    """Add to a way's text what it needs because the operations have changed since the refusal."""
    text = way.text
    if needs.removals and "remove the operation" not in text:
        text += ", and remove the operations that have since been saved for that"
    if needs.assignments and "assign an operation" not in text:
        text += ", and assign again the operations that have since been removed"
    return way.model_copy(update={"text": text})


async def standing(database: Queryable, branch: Branch) -> LostRound | None:
    """Return the run's last finished round, if it was refused or failed."""
    row = await database.fetchrow(
        """
        SELECT id, status, run_number, status = 'refused' AND (
            SELECT count(*) FROM uploads WHERE lane_id = lanes.id AND status = 'held'
        ) < (
            SELECT count(token_hash) FROM leaves WHERE branch_id = $1
        ) AS left_some_out
        FROM lanes
        WHERE branch_id = $1 AND number IS NOT NULL AND status <> 'pending'
        ORDER BY number DESC LIMIT 1
        """,
        branch.id,
    )
    if not (row and row["run_number"] == branch.run_number and row["status"] in _LOST):
        return None
    if (loss := await of_round(database, branch.id, row["id"])) is None:
        return None
    if len(loss.advice.ways) > 1:
        ways = map(_as_things_stand, loss.advice.ways, loss.ways_out(branch.service), strict=True)
        loss = loss._replace(advice=Advice(ways=list(ways), shared=loss.advice.shared))
    if row["left_some_out"] and loss.leaves and loss.reason in _DIFFERENCES:
        shared = f"{loss.advice.shared} {_OTHERS_TOO}".strip()
        loss = loss._replace(advice=Advice(ways=loss.advice.ways, shared=shared))
    return loss._replace(next_step=_NEXT[branch.run_status])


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
    if "reason" not in entry:
        headline, cause = "the server could not combine it", entry.get("fault", entry["message"])
        return LostRound(
            aggregation_id, None, headline, [cause], [], _plain(entry.get("remedy", ""))
        )
    known = await leaf_names(database, branch_id)
    names = {str(key): visible(name) for key, name in known.items()}
    # The causes are read from the message, so that the sites' values have one place to be erased.
    # Between its first line and the remedy, each is "reason: what was found".
    lines = [line.partition(": ") for line in entry["message"].split("\n")[1:-1]]
    causes = [_cause(found, names) for _, _, found in lines] or [entry["message"]]
    if "advice" not in entry:
        entry |= _in_general(entry, [reason for reason, _, _ in lines])
    leaves = sorted(names[leaf_id] for leaf_id in entry["at_fault"])
    headline, advice = HEADLINES[entry["cause"]], Advice.model_validate(entry["advice"])
    return LostRound(aggregation_id, entry["reason"], headline, causes, leaves, advice)


def _cause(found: str, names: Mapping[str, str]) -> str:
    if found.startswith(("the ", "no ")):
        found = found[0].upper() + found[1:]
    for leaf_id in names.keys() & re.findall(r"leaf ([0-9a-f-]{36})", found):
        found = found.replace(f"leaf {leaf_id} ({names[leaf_id]})", names[leaf_id])
    return found


def _in_general(entry: Mapping[str, Any], reasons: Sequence[Any]) -> dict[str, object]:
    """Stand in for the advice that an entry from an earlier release does not have."""
    remedies = dict.fromkeys(REMEDIES[reason] for reason in (entry["reason"], *reasons))
    blank = entry["fields"] if entry["reason"] == "unassigned_field" else []
    advice = _plain(" ".join(remedies), [Choice(fields=blank, operations=list(OPERATIONS))])
    return {"cause": entry["reason"], "at_fault": entry["leaves"], "advice": advice}


def _plain(remedy: str, choose: Sequence[Choice] = ()) -> Advice:
    return Advice(ways=[Way(text="", assign={}, choose=list(choose), remove=[])], shared=remedy)
