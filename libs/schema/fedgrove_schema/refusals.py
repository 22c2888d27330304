"""Why a round gave no result."""

from typing import Literal
from uuid import UUID

from pydantic import Field

from fedgrove_schema.model import Model

#: In order of precedence: a refusal's reason is the first of these that applies.
Reason = Literal[
    "label_mismatch",
    "unassigned_field",
    "field_missing",
    "field_absent",
    "shape_mismatch",
    "dtype_mismatch",
    "must_match",
    "zero_weighting",
    "too_few_sites",
    "unsupported_operation",
    "overflow",
    "non_finite",
]

REFUSAL_AUDIT_TYPE = "aggregator.schema_validation.failed"


class RefusalNotice(Model):
    """What leaves are told. It holds nothing of another site's."""

    reason: Reason
    fields: list[str]
    remedy: str
    #: After `label_mismatch`: the labels that the sites gave, with None for an upload without one.
    labels: list[str | None] = Field(default_factory=list)

    @property
    def pauses_run(self) -> bool:
        """Sites that asked different questions can put that right without an operator."""
        return self.reason != "label_mismatch"


class Choice(Model):
    """Fields for which an operator must pick one of these operations."""

    fields: list[str]
    operations: list[str]


class Way(Model):
    """One way to a result, with all that it needs of a per-field branch's assignments."""

    #: What sets it apart from the other way, as a clause. It is empty if there is no other.
    text: str
    #: The operation to give each of these fields, unless it has one.
    assign: dict[str, str]
    choose: list[Choice]
    #: The fields that must have no operation.
    remove: list[str]


class Advice(Model):
    """What to do about a refusal, whatever the run's status is by then."""

    #: There are two if some sites lack a field: all can send it, or none.
    ways: list[Way]
    #: The sentences that apply whichever way is taken.
    shared: str

    @property
    def text(self) -> str:
        if len(self.ways) == 1:
            return self.shared
        first, second = self.ways
        return f"Either {first.text}. Or {second.text}. {self.shared}".strip()


class Refusal(RefusalNotice):
    """What operators are told. Only the message of a `must_match` quotes the sites' values."""

    message: str
    #: The leaves on both sides of what was found for the reason.
    leaves: list[UUID]
    #: The reason to lead with. A field that one site adds has no operation, but that is not why.
    cause: Reason
    #: The leaves that differ from the rest, from the assignments or from the run's model.
    at_fault: list[UUID]
    advice: Advice
    #: The remedy without any site's name or shapes.
    remedy_for_leaves: str = Field(exclude=True)

    def for_leaves(self) -> RefusalNotice:
        return RefusalNotice(
            reason=self.reason,
            fields=self.fields,
            remedy=self.remedy_for_leaves,
            labels=self.labels,
        )
