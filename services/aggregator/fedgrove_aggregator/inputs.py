"""Reads from the database all that a worker needs to combine a lane."""

from dataclasses import dataclass
from typing import NamedTuple

from fedgrove_aggregation.refusals.findings import Sender
from fedgrove_backend.db.pool import Pool
from fedgrove_backend.federation import branches, layouts
from fedgrove_backend.federation.branches import BranchState
from fedgrove_backend.federation.lanes import Lease
from fedgrove_backend.storage.store import StoredObject
from fedgrove_schema.layout import Layout
from fedgrove_schema.problems import NotFound


class Upload(NamedTuple):
    sender: Sender
    payload: StoredObject
    traceparent: str | None


@dataclass(frozen=True)
class RoundInputs:
    branch: BranchState
    #: The uploads are in order of arrival.
    uploads: list[Upload]
    #: The layout of the run's model, once it has one.
    model_layout: Layout | None


async def load_inputs(pool: Pool, lease: Lease) -> RoundInputs | None:
    """Return None if a stop has voided the lane, or its branch is deleted."""
    async with pool.acquire() as sql:
        # The branch is read first. If the uploads are still held after that, no stop came between.
        try:
            branch = await branches.read(sql, lease.branch_id)
        except NotFound:
            return None
        rows = await sql.fetch(
            """
            SELECT u.id, size, crc, leaf_id, name, layout_digest, traceparent, label, min_sites,
                coalesce(weighting, 0) AS weighting, weighting IS NULL AS unweighted
            FROM uploads u JOIN leaves ON leaves.id = leaf_id
            WHERE lane_id = $1 AND status = 'held' ORDER BY arrival
            """,
            lease.lane_id,
        )
        model = branch.run.layout_digest or ""
        known = await layouts.load(sql, branch.id, [model, *(r["layout_digest"] for r in rows)])
    uploads = [
        Upload(
            Sender(
                *(row["leaf_id"], row["name"], known[row["layout_digest"]]),
                *(row["weighting"], row["unweighted"], row["label"], row["min_sites"]),
            ),
            StoredObject(id=row["id"], size=row["size"], crc=row["crc"]),
            row["traceparent"],
        )
        for row in rows
    ]
    return RoundInputs(branch, uploads, known.get(model)) if uploads else None
