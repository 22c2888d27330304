"""The requests and replies of the operator API."""

from datetime import datetime
from typing import Literal
from uuid import UUID

from pydantic import AwareDatetime, ConfigDict, Field, JsonValue, computed_field

from fedgrove_schema.events import RunStatus
from fedgrove_schema.leaf_api import AggregationStatus, MetricsMode, Run
from fedgrove_schema.members import Role
from fedgrove_schema.model import JsonObject, Model, Name, Request
from fedgrove_schema.refusals import RefusalNotice
from fedgrove_schema.services import FieldPrimitives, Service

MAX_PAGE = 1000


class Named(Request):
    name: Name


class Tree(Model):
    id: UUID
    name: str
    owner_id: UUID = Field(description="The account that created it.")
    role: Role = Field(description="The caller's.")
    created_at: datetime


class BranchSettings(Request):
    service: Service
    shared_config: JsonObject | None = Field(
        None, alias="model_config", description="Served to every leaf as it is. Left out, it stays."
    )


class NewBranch(BranchSettings, Named):
    pass


class Branch(Run):
    id: UUID
    tree_id: UUID
    name: str
    service: Service
    shared_config: JsonObject = Field(alias="model_config")
    created_at: datetime
    updated_at: datetime

    @computed_field(description="What its settings fail to do that may be expected.")  # type: ignore[prop-decorator]
    @property
    def caution(self) -> str | None:
        return self.service.caution


class Assignments(Request):
    field_primitives: FieldPrimitives


class Reassignment(Request):
    """A field's operation as its editor last saw it, and as it should be. Null is none."""

    was: str | None
    operation: str | None


class Reassignments(Request):
    changes: dict[str, Reassignment]


class RunRequest(Request):
    """The new status, and optionally the state that the change was made against."""

    status: RunStatus
    run_number: int | None = Field(None, strict=True, gt=0, description="The run that is meant.")
    was: RunStatus | None = Field(None, description="Its status as last read.")
    updated_at: AwareDatetime | None = Field(
        None, description="The branch's `updated_at` as last read, which dates its settings."
    )


class LeafCredentials(Model):
    """A leaf's credentials file. The token is shown once, and only its hash is kept."""

    id: UUID
    name: str
    session_token: str = Field(repr=False)
    tree_id: UUID
    branch_id: UUID
    owner_id: UUID
    url: str


class Leaf(Model):
    id: UUID
    name: str
    created_at: datetime
    last_seen_at: datetime | None
    connected: bool = Field(description="It has a socket, or made a request in the last 40 s.")
    revoked: bool
    awaits_new_file: bool = Field(description="Its token was rotated, and the new one is unused.")
    token_version: int = Field(description="It changes when its token is rotated or revoked.")
    rounds_missed: int = Field(description="Results, since it was added, that it had no part in.")
    uploaded: bool = Field(description="Whether the open lane holds an upload of its.")


class Aggregation(Model):
    id: UUID
    status: AggregationStatus
    run_number: int
    round: int | None = Field(description="Counts the run's results from 1.")
    sites: int | None = Field(description="How many sites count in its result.")
    skipped: bool
    lost: bool = Field(description="Its result counts as expired, because the store lost it.")
    leaves: list[UUID]
    refusal: RefusalNotice | None
    held_up_by: str | None = Field(
        None, description="While it is pending: the fault that a worker last met, if any."
    )
    opened_at: datetime
    closed_at: datetime
    finished_at: datetime | None
    expires_at: datetime | None
    kept: Literal["last_model", "operator"] | None = Field(
        description="Why its result outlasts its expiry, for operators and for `latest()`."
    )

    @property
    def has_result(self) -> bool:
        """Whether an operator can download its result."""
        return self.status == "complete" or bool(self.kept and not self.lost)


class AuditEntry(Model):
    """Further keys depend on the type."""

    model_config = ConfigDict(extra="allow")

    id: int
    type: str
    at: datetime
    operator_id: UUID | None = Field(description="Null for what the platform itself did.")
    operator_name: str | None
    tree_id: UUID | None
    tree_name: str | None
    branch_id: UUID | None
    branch_name: str | None


class FieldVariant(Model):
    shape: tuple[int, ...]
    dtype: str
    leaves: list[UUID]


class DiscoveredField(Model):
    """A field of the leaves' latest uploads, or one that is assigned and that none sent."""

    name: str
    shape: tuple[int, ...] | None
    dtype: str | None
    leaves: list[UUID]
    operation: str | None
    suggested: str | None
    partial: bool = Field(description="Some leaves sent it and some did not: a fault at a site.")
    variants: list[FieldVariant] = Field(description="Every shape and dtype, if leaves differ.")


class OperationInfo(Model):
    name: str
    description: str
    caveat: str | None


class LeafMetrics(Model):
    id: int
    leaf_id: UUID
    leaf_name: str
    aggregation_id: UUID | None
    run_number: int | None
    round: int | None
    mode: MetricsMode
    data: JsonValue
    at: datetime


class OperatorAccess(Model):
    """The contents of `operator.json`."""

    url: str
    api_key: str = Field(repr=False)
