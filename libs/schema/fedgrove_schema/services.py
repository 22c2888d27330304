"""A branch's `service`: how its rounds close, and how their uploads are combined."""

import math
from fractions import Fraction
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, TypeAdapter, field_validator, model_validator

from fedgrove_schema.layout import FIXED_PREFIX, RESERVED_NAMES
from fedgrove_schema.model import Number, Request
from fedgrove_schema.optimizers import OptimizerSettings

MAX_FILES_PER_AGGREGATION = 1000
#: In place of a quorum, this means every leaf of the branch that has not been revoked.
EVERY_LEAF = "all"
_TEN_YEARS_S = 10 * 365 * 86400

Quorum = Annotated[
    int,
    Field(
        strict=True,
        gt=0,
        le=MAX_FILES_PER_AGGREGATION,
        description="How many leaves must upload before a round is combined.",
    ),
]
Expiry = Annotated[int, Field(strict=True, gt=0, le=_TEN_YEARS_S)]
Deadline = Annotated[
    Number,
    Field(gt=0, le=_TEN_YEARS_S, description="A round closes this long after its first upload."),
]
MinFiles = Annotated[
    int, Field(strict=True, ge=2, description="The fewest uploads that a deadline closes on.")
]


def _unset(value: object) -> bool:
    return value is None


def _assignable(assignments: dict[str, str]) -> dict[str, str]:
    for name in assignments:
        if name in RESERVED_NAMES or name.startswith(FIXED_PREFIX):
            raise ValueError(f"{name!r} is a reserved name and takes no operation; leave it out")
        if not name or not name.isprintable():
            raise ValueError(f"{name!r} cannot be the name of a field")
    return assignments


FieldPrimitives = Annotated[
    dict[str, str],
    AfterValidator(_assignable),
    Field(description="The operation that combines each field, by the field's name."),
]


def _spell_out_every_leaf(settings: object) -> object:
    """Turn a quorum of "all" into `every_leaf`. The server then replaces the number."""
    if isinstance(settings, dict) and settings.get("files_per_aggregation") == EVERY_LEAF:
        return settings | {"files_per_aggregation": MAX_FILES_PER_AGGREGATION, "every_leaf": True}
    return settings


class _Service(Request):
    files_per_aggregation: Quorum
    every_leaf: bool = Field(
        False,
        strict=True,
        exclude_if=lambda value: not value,
        description="The server keeps the quorum at the number of leaves. A "
        '`files_per_aggregation` of "all" sets this.',
    )
    input_expiry_time_s: Expiry = Field(
        description="How long an upload is kept while it waits for the slowest leaf."
    )
    results_expiry_time_s: Expiry = Field(description="How long a result can be downloaded.")

    _every_leaf = model_validator(mode="before")(_spell_out_every_leaf)

    @property
    def caution(self) -> str | None:
        """What these settings, though valid, fail to do that an operator may expect."""
        if self.every_leaf and self.files_per_aggregation == 1:
            return (
                "The branch has one leaf, so each result is that site's upload; add the other "
                "leaves before any site sends real values."
            )
        return None


class Learning(_Service):
    """What the services that combine models have in common."""

    round_deadline_s: Deadline | None = Field(None, exclude_if=_unset)
    min_files: MinFiles | None = Field(None, exclude_if=_unset)

    @model_validator(mode="after")
    def _check_deadline(self) -> Self:
        if (self.round_deadline_s is None) != (self.min_files is None):
            raise ValueError("round_deadline_s and min_files go together; give both or neither")
        if not self.every_leaf and (self.min_files or 0) > self.files_per_aggregation:
            raise ValueError("min_files must not be above files_per_aggregation")
        if self.round_deadline_s and self.round_deadline_s >= self.input_expiry_time_s:
            raise ValueError(
                "round_deadline_s must be below input_expiry_time_s, or uploads expire first"
            )
        return self


class Average(Learning):
    """The mean of the leaves' models, weighted by their weightings (FedAvg)."""

    current: Literal["average"]
    meta_learning_rate: Number | None = Field(None, exclude_if=_unset, description="Ignored.")


class Median(Learning):
    """The median of each value across leaves, which outvotes a wild site."""

    current: Literal["median"]
    meta_learning_rate: Number | None = Field(None, exclude_if=_unset, description="Ignored.")


class TrimmedMean(Learning):
    """The mean of each value across leaves, without the highest and the lowest."""

    current: Literal["trimmed-mean"]
    trim_fraction: Number = Field(ge=0, lt=0.5, description="The share cut from each end.")

    def trimmed(self, leaves: int) -> int:
        """Return how many values are cut from each end. In floats, 0.29 * 100 is below 29."""
        return int(Fraction(str(self.trim_fraction)) * leaves)

    @property
    def caution(self) -> str | None:
        fewest = min(self.min_files or self.files_per_aggregation, self.files_per_aggregation)
        if not self.trim_fraction or self.trimmed(fewest):
            return super().caution
        return (
            f"A trim_fraction of {self.trim_fraction} cuts nothing from a round of fewer than "
            f"{math.ceil(1 / Fraction(str(self.trim_fraction))):,} sites, and this branch's rounds "
            f"can have {fewest}. Their result is the plain mean, which one wild site can move; "
            "raise the fraction, or use median."
        )


class Maml(Learning):
    """Moves the last result part of the way to the weighted mean."""

    current: Literal["maml"]
    meta_learning_rate: Number = Field(description="How much of the way: 1 is all of it. Not 0.")

    @field_validator("meta_learning_rate")
    @classmethod
    def _check_rate(cls, rate: float) -> float:
        if rate == 0:
            raise ValueError("must not be 0, or the model never moves")
        return rate


class FedOpt(Learning):
    """Steps an optimizer on the server, taking the leaves' mean change as its gradient."""

    current: Literal["fedopt"]
    server_optimizer: OptimizerSettings = Field(description="Its state lasts for the run.")

    @property
    def caution(self) -> str | None:
        if self.server_optimizer.learning_rate:
            return super().caution
        return (
            "With a learning_rate of 0 the optimizer never moves the model, so the sites' training "
            "after the first round is thrown away; give a rate above 0."
        )


class PerField(_Service):
    """Combines each named field with its own operation, for analytics."""

    current: Literal["per-field"]
    field_primitives: FieldPrimitives = Field(default_factory=dict)


Service = Annotated[
    Average | Median | TrimmedMean | Maml | FedOpt | PerField, Field(discriminator="current")
]
SERVICE: TypeAdapter[Service] = TypeAdapter(Service, config={"defer_build": True})


class Pacing(Request):
    """The settings that can change during a pause. Those left out stay; null ends a deadline."""

    files_per_aggregation: Quorum | Literal["all"] | None = None
    input_expiry_time_s: Expiry | None = None
    results_expiry_time_s: Expiry | None = None
    round_deadline_s: Deadline | None = None
    min_files: MinFiles | None = None
