"""Works out where a run stands. The dashboard, the CLI and the audit log all say it from here."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from uuid import UUID

from fedgrove_api.queries import holdups, lost_rounds
from fedgrove_api.queries.branches import load_branch
from fedgrove_api.queries.leaves import all_leaves
from fedgrove_api.queries.waits import Wait
from fedgrove_backend.db.pool import Queryable, one_row
from fedgrove_backend.federation import setbacks
from fedgrove_backend.federation.setbacks import Setback, Standing
from fedgrove_schema.operator_api import Branch, Leaf
from fedgrove_schema.run_reports import Combining, Holdup, RunReport
from fedgrove_schema.services import Learning

#: A round that no aggregator has taken for this long is held up.
_UNCLAIMED_S = 15


async def of_branch(database: Queryable, branch_id: UUID) -> RunReport:
    branch, leaves = await load_branch(database, branch_id), await all_leaves(database, branch_id)
    return await report(database, branch, leaves, await lost_rounds.standing(database, branch))


async def report(
    database: Queryable, branch: Branch, leaves: list[Leaf], loss: lost_rounds.LostRound | None
) -> RunReport:
    """`leaves` is every leaf of the branch that has not been deleted."""
    active = {leaf.id: leaf for leaf in leaves if not leaf.revoked}
    uploaded = sum(leaf.uploaded for leaf in leaves)
    combining, fault = await _combining(database, branch.id)
    # While a round is combined, its sites are waiting for the server and not the other way round.
    is_open = branch.run_status != "stop" and (uploaded or not combining)
    awaited = [leaf for leaf in active.values() if is_open and not leaf.uploaded]
    rounds_closed, opened_at, age_s = await one_row(
        database,
        """
        SELECT lanes_closed, opened_at, coalesce(date_part('epoch', now() - opened_at), 0)
        FROM branches b
        LEFT JOIN lanes ON branch_id = b.id AND status = 'open' AND isfinite(opened_at)
        WHERE b.id = $1
        """,
        branch.id,
    )
    met = await setbacks.standing(database, branch.id, branch.run_number)
    met = [each for each in met if each.leaf_id in active]
    found = [*([holdups.of_loss(loss)] if loss else []), *([fault] if fault else [])]
    found += _setbacks(met, active)
    way_on = None
    # Between questions, it is usual for the sites of a per-field branch to be away.
    if branch.run_status == "start" and (uploaded or isinstance(branch.service, Learning)):
        rejected = {each.leaf_id for each in met if each.setback.kind == "rejected"}
        wait = Wait(database, branch, list(active.values()), awaited, rejected, age_s)
        found += await wait.holdups()
        way_on = await wait.way_on()
    return RunReport(
        run_status=branch.run_status,
        run_number=branch.run_number,
        uploaded=uploaded,
        needed=branch.service.files_per_aggregation,
        opened_at=opened_at,
        rounds_closed=rounds_closed,
        waiting_for=[leaf.name for leaf in awaited],
        away=[leaf.name for leaf in awaited if not leaf.connected],
        combining=combining,
        holdups=sorted(found, key=lambda holdup: holdup.kind == "left_out"),
        way_on=way_on,
    )


def _setbacks(met: list[Standing], leaves: dict[UUID, Leaf]) -> Iterator[Holdup]:
    """Yield a holdup for each cause, newest first, with all the sites that met it."""
    by_cause: dict[Setback, list[Standing]] = defaultdict(list)
    for each in sorted(met, key=lambda each: each.last_at, reverse=True):
        by_cause[each.setback].append(each)
    for setback, group in by_cause.items():
        sites = sorted(leaves[each.leaf_id].name for each in group)
        times = sum(each.times for each in group)
        yield holdups.of_setback(setback, sites, times, group[0].last_at)


async def _combining(
    database: Queryable, branch_id: UUID
) -> tuple[Combining | None, Holdup | None]:
    """Return the oldest round that is being combined, and what holds it up."""
    row = await database.fetchrow(
        """
        SELECT id AS aggregation_id, closed_at, held_up_by, lease_id IS NULL AS is_unclaimed, ARRAY(
            SELECT name FROM uploads JOIN leaves ON leaves.id = leaf_id
            WHERE lane_id = lanes.id AND status = 'held' ORDER BY arrival
        ) AS sites
        FROM lanes WHERE branch_id = $1 AND status = 'pending' ORDER BY number LIMIT 1
        """,
        branch_id,
    )
    if row is None:
        return None, None
    waited_s = (datetime.now(UTC) - row["closed_at"]).total_seconds()
    is_held_up = row["held_up_by"] or (row["is_unclaimed"] and waited_s > _UNCLAIMED_S)
    return Combining(**row), holdups.of_server(row["held_up_by"]) if is_held_up else None
