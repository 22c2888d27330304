"""Works out where a run stands. The dashboard, the CLI and the audit log all say it from here."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from uuid import UUID

from fedgrove_api.queries import holdups, lost_rounds
from fedgrove_api.queries.branches import load_branch
from fedgrove_api.queries.leaves import all_leaves
from fedgrove_backend.db.pool import Queryable
from fedgrove_backend.federation import setbacks
from fedgrove_backend.federation.setbacks import Setback, Standing
from fedgrove_schema.operator_api import Branch, Leaf
from fedgrove_schema.run_reports import Combining, Holdup, RunReport, WayOn
from fedgrove_schema.services import Learning

#: A round that no aggregator has taken for this long is held up.
_UNCLAIMED_S = 15


async def of_branch(database: Queryable, branch_id: UUID) -> RunReport:
    branch, leaves = await load_branch(database, branch_id), await all_leaves(database, branch_id)
    return await report(database, branch, leaves)


async def report(database: Queryable, branch: Branch, leaves: list[Leaf]) -> RunReport:
    """`leaves` is every leaf of the branch that has not been deleted."""
    active = {leaf.id: leaf for leaf in leaves if not leaf.revoked}
    uploaded, needed = sum(leaf.uploaded for leaf in leaves), branch.service.files_per_aggregation
    combining, fault = await _combining(database, branch.id)
    # While a round is combined, its sites are waiting for the server and not the other way round.
    is_open = branch.run_status != "stop" and (uploaded or not combining)
    awaited = [leaf for leaf in active.values() if is_open and not leaf.uploaded]
    met = await setbacks.standing(database, branch.id, branch.run_number)
    met = [each for each in met if each.leaf_id in active]
    turned_away = {each.leaf_id for each in met if each.setback.kind != "left_out"}
    stuck = [leaf for leaf in awaited if leaf.id in turned_away or not leaf.connected]

    found, way_on = list(_setbacks(met, active)), None
    # Between questions, it is usual for the sites of a per-field branch to be away.
    if branch.run_status == "start" and (uploaded or isinstance(branch.service, Learning)):
        if len(active) - len(stuck) < needed:
            found += holdups.of_absent([leaf for leaf in stuck if leaf.id not in turned_away])
        way_on = await _way_on(database, branch, active, stuck)
        way_on = way_on or await _way_on(database, branch, active, awaited)
    if combining and fault:
        found.insert(0, fault)
    if loss := await lost_rounds.standing(database, branch):
        found.insert(0, holdups.of_loss(loss))
    return RunReport(
        run_status=branch.run_status,
        run_number=branch.run_number,
        uploaded=uploaded,
        needed=needed,
        waiting_for=[leaf.name for leaf in awaited],
        away=[leaf.name for leaf in awaited if not leaf.connected],
        combining=combining,
        holdups=sorted(found, key=lambda holdup: holdup.kind == "left_out"),
        way_on=way_on,
    )


async def fewest_sites(database: Queryable, branch_id: UUID, leaf_ids: list[UUID]) -> int:
    """Return the lowest quorum that the run, and these leaves' latest uploads, allow."""
    fewest: int = await database.fetchval(
        """
        SELECT greatest(CASE WHEN started_alone THEN 1 ELSE 2 END, (
            SELECT max((
                SELECT min_sites FROM uploads WHERE leaf_id = leaf ORDER BY arrival DESC LIMIT 1
            )) FROM unnest($2::uuid[]) AS leaf
        ))
        FROM branches WHERE id = $1
        """,
        *(branch_id, leaf_ids),
    )
    return fewest


async def _way_on(
    database: Queryable, branch: Branch, active: dict[UUID, Leaf], missing: list[Leaf]
) -> WayOn | None:
    rest = list(active.keys() - {leaf.id for leaf in missing})
    if not (missing and 0 < len(rest) < branch.service.files_per_aggregation):
        return None
    if len(rest) < await fewest_sites(database, branch.id, rest):
        return None
    return WayOn(without=[leaf.name for leaf in missing], quorum=len(rest))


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
