"""The requests and replies of the leaf API."""

from datetime import datetime
from typing import Annotated, Literal
from uuid import UUID

from pydantic import Field, Json

from fedgrove_schema.events import Notice, RunStatus
from fedgrove_schema.model import JsonObject, Model
from fedgrove_schema.refusals import RefusalNotice

AggregationStatus = Literal["pending", "complete", "refused", "failed", "voided", "expired"]
UploadStatus = Literal["waiting", "replaced", "dropped", "stale"] | AggregationStatus
MetricsMode = Literal["train", "test", "non-federated"]
LaneNumber = Annotated[int, Field(ge=0, lt=2**63)]

#: The longest that a request may ask to be held. Proxies commonly cut a silent one at 30 s or more.
MAX_WAIT_S = 25
#: The most notices in one reply. After so many, ask again.
MAX_NOTICES = 1000
#: A response that carries a result describes it in this header, as JSON.
RESULT_HEADER = "x-fedgrove-result"


class Reply[T](Model):
    data: T


class Run(Model):
    run_status: RunStatus
    run_number: int


class BranchName(Model):
    id: UUID
    name: str
    tree_id: UUID


class BranchConfig(Model):
    branch: BranchName
    service: JsonObject
    shared_config: JsonObject = Field(alias="model_config")
    created_at: datetime
    updated_at: datetime


class SdkMetadata(Model):
    """What Fedgrove's SDK adds to an upload's metadata."""

    trained_on: LaneNumber | None = Field(None, description="The lane that gave its model.")
    joined_after: LaneNumber | None = Field(None, description="The last lane closed at its start.")
    buffers: list[str] = Field(default_factory=list, description="Fields never to step.")


class UploadMetadata(Model):
    timestamp: str | float | None = None
    file_size: int | None = None
    file_digest: str | None = None
    kind: str | None = None
    client_version: str | None = None
    fedgrove: SdkMetadata | None = None


class UploadForm(Model):
    """The `data` part of an upload."""

    leaf_name: str | None = None
    metadata: Json[UploadMetadata]


class Uploaded(Model):
    file_id: UUID
    stale: bool = Field(False, description="It came too late for the model it was trained on.")


class Outcome(Model):
    """What became of an upload."""

    status: UploadStatus
    aggregation_id: UUID | None
    refusal: RefusalNotice | None = None
    uploaded: int | None = Field(None, description="While it waits: the uploads in its lane.")
    needed: int | None = Field(None, description="While it waits: the uploads that fill a lane.")


class ResultInfo(Model):
    aggregation_id: UUID
    lane_number: int
    run_number: int
    round: int
    skipped: bool = Field(description="No leaf had anything to add, so the model is unchanged.")
    expired: bool = False
    stale: bool = Field(False, description="The upload came too late, and is not in this result.")


class Progress(Run):
    """Where a branch stands."""

    position: int = Field(description="Ask for the notices after this to miss nothing.")
    lanes_closed: int
    latest: ResultInfo | None = Field(description="The newest result of the current run.")
    took_part: bool = Field(description="This leaf sent an upload for that result.")
    program: str | None = Field(description="This leaf's last program, unless it ended well.")


class Program(Model):
    program: str | None = Field(pattern=r"^[0-9a-z-]{1,64}$", description="Null once it ends well.")


class Notices(Model):
    position: int
    notices: list[Annotated[Notice, Field(discriminator="type")]]


class DownloadLink(Model):
    download_url: str


class MetricsReport(Model):
    mode: MetricsMode
    aggregation_id: str | None = None
    leaf_id: UUID
    branch_id: UUID
    tree_id: UUID
    data: str = Field(description="A string of JSON.")


class Ticket(Model):
    ticket_id: str
    request_id: UUID
    expires_at: datetime
