"""Where a run stands, what holds its round up, and the change that lets it go on."""

from datetime import datetime
from typing import Literal
from uuid import UUID

from pydantic import Field

from fedgrove_schema.leaf_api import Run
from fedgrove_schema.model import Model, Request
from fedgrove_schema.services import Quorum


class Holdup(Model):
    """Something that stops a round, or that keeps a site out of it."""

    kind: Literal["lost", "combining", "rejected", "expired", "absent", "too_few", "left_out"]
    code: str | None = Field(None, description="For a rejection, the code that the site was told.")
    sites: list[str] = Field(description="The names of the leaves that it concerns.")
    headline: str
    cause: str
    remedy: str
    times: int = Field(1, description="How often it has happened, at all these sites together.")
    at: datetime | None = Field(None, description="If it befell an upload, when it last did.")


class Combining(Model):
    """A round that has closed, and has no result yet."""

    aggregation_id: UUID
    sites: list[str]
    closed_at: datetime


class WayOn(Model):
    """A lower quorum, with which rounds can close without some sites."""

    without: list[str]
    quorum: int


class RunReport(Run):
    uploaded: int = Field(description="How many uploads count in the open round.")
    needed: int
    opened_at: datetime | None = Field(description="When the open round had its first upload.")
    rounds_closed: int = Field(description="How many rounds of all the branch's runs have closed.")
    waiting_for: list[str] = Field(description="The leaves whose uploads the open round awaits.")
    away: list[str] = Field(description="Those of them that are not connected.")
    combining: Combining | None
    holdups: list[Holdup]
    way_on: WayOn | None

    @property
    def fates(self) -> dict[str, str]:
        """What became of each site's last upload, by the site's name, if it counts in no round."""
        of_uploads = (each for each in self.holdups if each.at)
        return {site: each.kind for each in of_uploads for site in each.sites}


class QuorumChange(Request):
    """The new quorum, and optionally the state as last read. If that has moved, 409."""

    files_per_aggregation: Quorum | Literal["all"]
    no_deadline: bool = Field(
        False, description="Also removes a deadline, which closes rounds early."
    )
    was: int | None = Field(None, description="The quorum.")
    run_number: int | None = None
    rounds_closed: int | None = None
