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


class Refusal(RefusalNotice):
    """What operators are told. After `must_match`, the message quotes the sites' values."""

    message: str
    leaves: list[UUID]

    def for_leaves(self) -> RefusalNotice:
        return RefusalNotice(**self.model_dump())
