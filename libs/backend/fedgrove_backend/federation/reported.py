"""Reads the metrics that leaves reported on rounds."""

import asyncio
import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any
from uuid import UUID

from fedgrove_backend.db.pool import Queryable
from fedgrove_backend.federation.branches import leaf_names
from fedgrove_backend.federation.spans import MOST_METRICS
from fedgrove_schema.metrics import numbers_in

#: Larger reports are fetched one at a time, so that a round's are never all in memory.
_SMALL_BYTES = 16 * 1024
#: Each leaf may use names of its own, so a round's names are limited as well as a report's.
_MOST_TITLES = 4 * MOST_METRICS


@dataclass
class Reported:
    """What was reported on one round. If a leaf sent a metric twice, the later value counts."""

    #: The values by the metric's title, and then by the leaf's place in `leaf_names`.
    metrics: dict[str, dict[int, float]] = field(default_factory=lambda: defaultdict(dict))
    #: Some numbers were left out, because there were too many.
    is_cut: bool = False
    #: A leaf sent a metric twice.
    is_revised: bool = False

    def add(self, place: int, mode: str, text: str) -> None:
        numbers = numbers_in(json.loads(text))
        for name, value in islice(numbers, MOST_METRICS):
            title = f"{name} ({mode})"
            if title not in self.metrics and len(self.metrics) >= _MOST_TITLES:
                self.is_cut = True
                continue
            values = self.metrics[title]
            self.is_revised |= place in values
            values[place] = value
        self.is_cut |= next(numbers, None) is not None


async def on_lanes(
    database: Queryable,
    branch_id: UUID,
    lane_ids: Collection[UUID],
    leaf_ids: Collection[UUID] | None = None,
) -> dict[UUID, Reported]:
    """Return what these leaves, or else all, reported on each lane."""
    rows = await database.fetch(
        f"""
        SELECT id, lane, leaf_id, mode,
            CASE WHEN octet_length(data::text) <= $2 THEN data::text END AS text
        FROM unnest($1::uuid[]) AS lane, LATERAL (
            SELECT * FROM metrics WHERE lane_id = lane
            {"" if leaf_ids is None else "AND leaf_id = ANY($3)"} OFFSET 0
        ) AS report ORDER BY id
        """,
        *(list(lane_ids), _SMALL_BYTES, *([] if leaf_ids is None else [list(leaf_ids)])),
    )
    places = {leaf: place for place, leaf in enumerate(await leaf_names(database, branch_id))}
    found = {lane_id: Reported() for lane_id in lane_ids}

    def add(reports: Sequence[Any]) -> None:
        for _, lane_id, leaf_id, mode, text in reports:
            if text and leaf_id in places:  # Either may have just been deleted.
                found[lane_id].add(places[leaf_id], mode, text)

    for batch in _batches(rows):
        if batch[0]["text"] is None:
            query = "SELECT data::text FROM metrics WHERE id = $1"
            batch[0] = (*batch[0][:-1], await database.fetchval(query, batch[0]["id"]))
        await asyncio.to_thread(add, batch)  # The leaves' requests share this event loop.
    return found


async def exceed(
    database: Queryable,
    lane_ids: Collection[UUID],
    leaf_ids: Collection[UUID],
    most_reports: int,
    most_bytes: int,
) -> bool:
    """Return whether these leaves' reports on these lanes are too many or too long to read."""
    return bool(lane_ids) and await database.fetchval(
        """
        SELECT count(*) > $3 OR coalesce(sum(bytes), 0) > $4 FROM (
            SELECT bytes FROM unnest($1::uuid[]) AS lane, LATERAL (
                SELECT pg_column_size(data) AS bytes FROM metrics
                WHERE lane_id = lane AND leaf_id = ANY($2) OFFSET 0
            ) AS report LIMIT $3::bigint + 1
        ) AS first
        """,
        *(list(lane_ids), list(leaf_ids), most_reports, most_bytes),
    )


def _batches(rows: Sequence[Any]) -> Iterator[list[Any]]:
    """Split the rows before each large report."""
    batch: list[Any] = []
    for row in rows:
        if batch and row["text"] is None:
            yield batch
            batch = []
        batch.append(row)
    if batch:
        yield batch
