"""What happens on a branch. Events are numbered per branch, and their `type` routes them."""

from typing import Annotated, Literal
from uuid import UUID

from pydantic import Field

from fedgrove_schema.model import Model
from fedgrove_schema.refusals import RefusalNotice

RunStatus = Literal["start", "pause", "stop"]


class UploadsAccepted(Model):
    type: Literal["uploads.accepted"] = "uploads.accepted"
    file_ids: list[UUID]


class UploadReplaced(Model):
    type: Literal["uploads.replaced"] = "uploads.replaced"
    leaf_id: UUID


class UploadsLeftOut(Model):
    """Some uploads have become stale, and their leaves need the newest result."""

    type: Literal["uploads.left_out"] = "uploads.left_out"


class UploadRejected(Model):
    type: Literal["uploads.rejected"] = "uploads.rejected"


class TokensRetired(Model):
    """Some of the branch's tokens have been revoked, or the branch has been deleted."""

    type: Literal["tokens.retired"] = "tokens.retired"


class LaneReady(Model):
    """A closed lane needs a worker. Small lanes have their own queue, so they are not held up."""

    type: Literal["lane.small", "lane.large"]
    aggregation_id: UUID


class RunChanged(Model):
    type: Literal["notice.run"] = "notice.run"
    run_status: RunStatus
    run_number: int


class ResultReady(Model):
    type: Literal["notice.result"] = "notice.result"
    aggregation_id: UUID


class RoundLost(Model):
    """A round was refused or, if there is no `refusal`, failed."""

    type: Literal["notice.lost"] = "notice.lost"
    aggregation_id: UUID
    refusal: RefusalNotice | None


#: The events that every leaf of the branch is told of.
Notice = RunChanged | ResultReady | RoundLost
EventBody = (
    UploadsAccepted
    | UploadRejected
    | UploadReplaced
    | UploadsLeftOut
    | TokensRetired
    | LaneReady
    | Notice
)


class Event(Model):
    branch_id: UUID
    position: int
    body: Annotated[EventBody, Field(discriminator="type")]
    traceparent: str | None = Field(None, exclude=True)
