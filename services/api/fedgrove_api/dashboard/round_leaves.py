"""What each leaf did in one round: its upload, the metrics it reported, or why it was left out."""

import math
from typing import Any
from uuid import UUID

from fedgrove_api.dashboard import wording
from fedgrove_api.dashboard.paging import ListPage
from fedgrove_api.dashboard.visits import BranchVisit
from fedgrove_backend.federation import reported
from fedgrove_backend.federation.spans import MOST_METRICS
from fedgrove_schema.metrics import in_natural_order

_ROWS, _COLUMNS = 50, 12


async def taking_part(
    visit: BranchVisit, lane_id: UUID, leaf_page: int, metric_page: int
) -> dict[str, Any]:
    """Return the variables of a round's table of leaves. Trouble is on its first page."""
    pool, branch_id = visit.backend.pool, visit.branch.id
    reports = (await reported.on_lanes(pool, branch_id, [lane_id]))[lane_id]
    rows = await pool.fetch(
        """
        SELECT place, name, u.created_at AS arrived_at, size FROM (
            SELECT id, name, row_number() OVER (ORDER BY created_at, id) - 1 AS place
            FROM leaves WHERE branch_id = $1
        ) AS l
        LEFT JOIN uploads u ON u.leaf_id = l.id AND lane_id = $2 AND status = 'held'
        -- A leaf may report on a result that it had no part in.
        WHERE u.id IS NOT NULL OR l.id IN (SELECT leaf_id FROM metrics WHERE lane_id = $2)
        ORDER BY arrival, name
        """,
        *(branch_id, lane_id),
    )
    metrics = reports.metrics
    diverged = {t: {p for p, v in metrics[t].items() if math.isnan(v)} for t in metrics}
    diverged_leaves = set().union(*diverged.values())
    leaves = [dict(row, is_first=index == 0) for index, row in enumerate(rows)]
    leaves.sort(key=lambda leaf: leaf["place"] not in diverged_leaves)
    titles = sorted(metrics, key=lambda title: (not diverged[title], in_natural_order(title)))
    page = ListPage.of(titles, metric_page, _COLUMNS)
    return {
        "uploads": ListPage.of(leaves, leaf_page, _ROWS),
        "metric_page": page,
        "reported": [(t, metrics[t], wording.numbers(metrics[t].values())) for t in page.rows],
        "cut_at": MOST_METRICS if reports.is_cut else None,
        "is_revised": reports.is_revised,
    }


async def left_out(visit: BranchVisit, lane_id: UUID, page: int) -> ListPage[Any]:
    """Return the leaves whose uploads this round overtook, with the last one's time."""
    rows = await visit.backend.pool.fetch(
        """
        SELECT name, count(*) AS uploads, max(u.created_at) AS arrived_at
        FROM uploads u JOIN leaves l ON l.id = leaf_id
        WHERE u.branch_id = $1 AND lane_id = $2 AND status = 'stale'
        GROUP BY l.id ORDER BY min(arrival)
        """,
        *(visit.branch.id, lane_id),
    )
    return ListPage.of([dict(row) for row in rows], page, _ROWS)
