"""Decides which result an upload follows, and so which uploads it may be combined with."""

from uuid import UUID

from fedgrove_backend.db.pool import one_row
from fedgrove_backend.federation.open_lane import Newest, OpenLane
from fedgrove_backend.federation.receipts import CATCH_UP_S
from fedgrove_schema.leaf_api import Basis
from fedgrove_schema.problems import Conflict
from fedgrove_schema.services import Learning


async def basis_of(
    lane: OpenLane, leaf_id: UUID, declared: Basis | None, is_weighted: bool
) -> int | None:
    """Return the number of the lane that an upload follows, or None if it has been overtaken.

    The number is 0 for an upload that follows no result.
    """
    newest, learning = lane.newest, isinstance(lane.branch.service, Learning)
    continues = bool(declared and declared.continues)
    if newest is None:
        if (
            declared
            and _is_for_another_run(lane, declared)
            and (is_weighted if learning else continues)
        ):
            raise Conflict(
                "The upload was left out, because it was made for a run that has been "
                "stopped; call latest(), and begin the new run from the start.",
                "earlier_run",
            )
        return 0
    if not (learning or continues) and lane.branch.service.files_per_aggregation == 1:
        return newest.number  # A question that is answered alone cannot be late.
    if declared is None:
        return await _infer(lane, newest, leaf_id, is_weighted)
    if learning:
        # An upload of weighting 0 cannot affect a result. If its leaf cannot fetch the model, it
        # may join the next round to get one.
        is_current = declared.result == newest.id or (
            not is_weighted and await _is_gone(lane, newest)
        )
    elif continues:
        is_current = declared.result == newest.id
    else:
        is_current = await _asks_anew(lane, newest, leaf_id, declared)
    return newest.number if is_current else None


async def outsiders(lane: OpenLane, newest: Newest, leaf_ids: set[UUID]) -> set[UUID]:
    """Return those of these leaves that have no upload in the newest lane."""
    query = "SELECT leaf_id FROM uploads WHERE lane_id = $1 AND status = 'held'"
    return leaf_ids - {row[0] for row in await lane.transaction.sql.fetch(query, newest.id)}


def _is_for_another_run(lane: OpenLane, declared: Basis) -> bool:
    """Return whether a basis is not the start of this run, which has no result yet."""
    return declared.result is not None or declared.run_number not in (None, lane.branch.run_number)


async def _asks_anew(lane: OpenLane, newest: Newest, leaf_id: UUID, declared: Basis) -> bool:
    """Return whether a per-field upload is for a new question, and not late for the last one."""
    # A call that arrives while a lane is being combined began before that lane had a result.
    seen = newest.number - newest.is_pending if declared.lanes_seen is None else declared.lanes_seen
    return seen >= newest.number or not await outsiders(lane, newest, {leaf_id})


async def _is_gone(lane: OpenLane, newest: Newest) -> bool:
    query = "SELECT lost OR (expires_at <= now() AND kept IS NULL) FROM lanes WHERE id = $1"
    return bool(await lane.transaction.sql.fetchval(query, newest.id))


async def _needs_every_leaf(lane: OpenLane) -> bool:
    query = "SELECT count(*) FROM leaves WHERE branch_id = $1 AND token_hash IS NOT NULL"
    leaves: int = await lane.transaction.sql.fetchval(query, lane.branch.id)
    return leaves <= lane.branch.service.files_per_aggregation


async def _infer(lane: OpenLane, newest: Newest, leaf_id: UUID, is_weighted: bool) -> int | None:
    """Take the newest round of this run that the leaf was in or has fetched as its basis."""
    history = await one_row(
        lane.transaction.sql,
        """
        SELECT greatest(fetched.number, was_in.number, 0) AS basis, told_lane,
            -- A newcomer may hear of another round before its own, and a socket that reconnects
            -- may hear of one twice. The leaf then takes that older result for its own.
            fetched_at > was_in.created_at AND fetched_lane < was_in.number
                AND (was_in.basis = 0 OR told_lane > 0) AS holds_another,
            newest.lost OR newest.expires_at <= now() AS is_gone,
            newest.finished_at < now() - $5 * interval '1 s' AS is_old,
            leaves.created_at > newest.closed_at AS is_new
        FROM leaves JOIN lanes newest ON newest.id = $4
        LEFT JOIN lanes fetched
            ON (fetched.branch_id, fetched.run_number, fetched.number) = ($1, $2, fetched_lane)
        LEFT JOIN (
            SELECT run_number, number, basis, created_at
            FROM uploads u JOIN lanes ON lanes.id = lane_id
            WHERE leaf_id = $3 AND u.status = 'held' AND lanes.status IN ('pending', 'complete')
            ORDER BY arrival DESC LIMIT 1
        ) AS was_in ON was_in.run_number = $2
        WHERE leaves.id = $3
        """,
        *(lane.branch.id, lane.branch.run_number, leaf_id, newest.id, CATCH_UP_S),
    )
    service = lane.branch.service
    if isinstance(service, Learning) and history["holds_another"]:
        return None
    if history["basis"] == newest.number:
        return newest.number
    if not isinstance(service, Learning):
        # A leaf that was away when a question was answered has come back with a new one.
        was_away = history["is_old"] and history["told_lane"] <= history["basis"]
        if was_away or history["is_new"] or history["is_gone"] or await _needs_every_leaf(lane):
            return newest.number
    elif history["is_gone"]:
        if not is_weighted:
            return newest.number
        if not service.round_deadline_s and await _needs_every_leaf(lane):
            # Left out, it would wait for a result that cannot come without it.
            raise Conflict(
                "The upload was not trained on the run's current model, which has expired; have an "
                "operator raise results_expiry_time_s, or send it once with a weighting of 0.",
                "model_expired",
            )
    # Leaves that have seen no result make rounds among themselves, until the others move on.
    others_moved_on = newest.basis or (lane.members and lane.basis)
    return None if history["basis"] or others_moved_on else 0
