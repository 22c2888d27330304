"""Why an open round is still waiting, and without which sites it could go on."""

import math
from dataclasses import dataclass
from uuid import UUID

from fedgrove_api.queries import holdups
from fedgrove_backend.db.pool import Queryable, one_row
from fedgrove_schema.operator_api import Branch, Leaf
from fedgrove_schema.run_reports import Holdup, WayOn
from fedgrove_schema.services import Learning, Service

#: After this long, an operator may go on without a few sites that are connected and send nothing.
_SLOW_S = 60
#: A round whose deadline has passed closes within this time, unless something prevents it.
_CLOSING_S = 3


@dataclass(frozen=True)
class Wait:
    database: Queryable
    branch: Branch
    #: The leaves that have a token, and those of them that have no upload in the round.
    active: list[Leaf]
    awaited: list[Leaf]
    #: The ids of those whose last upload was rejected.
    rejected: set[UUID]
    age_s: float

    @property
    def _stuck(self) -> list[Leaf]:
        return [leaf for leaf in self.awaited if leaf.id in self.rejected or not leaf.connected]

    async def holdups(self) -> list[Holdup]:
        service, found = self.branch.service, list[Holdup]()
        if len(self.active) - len(self._stuck) < service.files_per_aggregation:
            found += holdups.of_absent([leaf for leaf in self.awaited if not leaf.connected])
        uploaded = [leaf.id for leaf in self.active if leaf.uploaded]
        if (
            isinstance(service, Learning)
            and self.age_s > (service.round_deadline_s or math.inf) + _CLOSING_S
            and len(uploaded) >= (service.min_files or 0)
            and self.awaited
        ):
            fewest, _ = await _floor(self.database, self.branch.id, uploaded)
            found.append(holdups.of_too_few(fewest, [leaf.name for leaf in self.awaited]))
        return found

    async def way_on(self) -> WayOn | None:
        if self.age_s > _SLOW_S and 2 * len(self.awaited) < len(self.active):
            return await self._without(self._stuck) or await self._without(self.awaited)
        return await self._without(self._stuck)

    async def _without(self, missing: list[Leaf]) -> WayOn | None:
        service = self.branch.service
        rest = list({leaf.id for leaf in self.active} - {leaf.id for leaf in missing})
        if not (missing and len(rest) < service.files_per_aggregation):
            return None
        if await objection(self.database, self.branch.id, service, len(rest), rest):
            return None
        return WayOn(without=[leaf.name for leaf in missing], quorum=len(rest))


async def objection(
    database: Queryable, branch_id: UUID, service: Service, quorum: int, leaf_ids: list[UUID]
) -> str | None:
    """Say why a run must not go on with this quorum, given these leaves' latest uploads."""
    fewest, weightless = await _floor(database, branch_id, leaf_ids)
    if quorum < (lowest := fewest + weightless * isinstance(service, Learning)):
        return (
            f"A result needs {fewest} sites that count in it, to keep their values private or as a "
            f"site's min_sites demands; choose a quorum of {lowest} or more."
        )
    changed = service.model_copy(update={"files_per_aggregation": quorum, "every_leaf": False})
    if changed.caution and not service.caution:
        return f"{changed.caution} To have that quorum all the same, pause and configure it."
    return None


async def _floor(database: Queryable, branch_id: UUID, leaf_ids: list[UUID]) -> tuple[int, int]:
    """Return the fewest sites that a result may hold, and how many of these have no weight."""
    fewest, weightless = await one_row(
        database,
        """
        SELECT greatest(CASE WHEN started_alone THEN 1 ELSE 2 END, highest), weightless
        FROM branches, (
            SELECT max(min_sites) AS highest, count(*) FILTER (WHERE weighting = 0) AS weightless
            FROM unnest($2::uuid[]) AS leaf, LATERAL (
                SELECT * FROM uploads WHERE leaf_id = leaf ORDER BY arrival DESC LIMIT 1
            ) AS latest
        ) AS sent
        WHERE id = $1
        """,
        *(branch_id, leaf_ids),
    )
    return fewest, weightless
