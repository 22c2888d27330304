"""Puts stored uploads into their branch's lane. Those that arrive together share one commit."""

from collections.abc import Iterable
from dataclasses import dataclass
from uuid import UUID

from fedgrove_aggregation.refusals.layout_checks import differences
from fedgrove_api.uploads.decoding import Contents
from fedgrove_backend.auth.leaves import LeafIdentity, require_current
from fedgrove_backend.db.pool import Queryable
from fedgrove_backend.events.outbox import Outbox, Transaction
from fedgrove_backend.federation import branches, layouts
from fedgrove_backend.federation.branches import BranchState
from fedgrove_backend.federation.lanes import OpenLane
from fedgrove_backend.storage.store import StoredObject
from fedgrove_schema.events import UploadsAccepted
from fedgrove_schema.leaf_api import SdkMetadata, Uploaded
from fedgrove_schema.problems import Conflict, Invalid, NotFound, Problem
from fedgrove_schema.services import Learning


@dataclass(frozen=True)
class Arrival:
    leaf: LeafIdentity
    payload: StoredObject
    contents: Contents
    resend_key: bytes | None
    sdk: SdkMetadata
    traceparent: str | None


async def admit(
    outbox: Outbox, branch_id: UUID, arrivals: list[Arrival]
) -> list[Uploaded | Problem]:
    """Return each arrival's answer or rejection. A re-send gets the answer of its first send."""
    answers: list[Uploaded | Problem] = []
    async with outbox.transaction() as transaction:
        try:
            branch = await branches.lock(transaction, branch_id)
        except NotFound as deleted:
            return [deleted] * len(arrivals)
        sent = await earlier_sends(transaction.sql, (arrival.resend_key for arrival in arrivals))
        placer = _Placer(await OpenLane.settled(transaction, branch))
        for arrival in arrivals:
            if arrival.resend_key in sent:
                answers.append(sent[arrival.resend_key])
                continue
            try:
                await require_current(transaction.sql, arrival.leaf, branch.token_changes)
                await _check(transaction, branch, arrival.contents)
            except Problem as rejection:
                answers.append(rejection)
                continue
            answers.append(uploaded := await placer.place(arrival))
            if arrival.resend_key:
                sent[arrival.resend_key] = uploaded
        await placer.write()
    return answers


async def earlier_sends(
    database: Queryable, resend_keys: Iterable[bytes | None]
) -> dict[bytes | None, Uploaded]:
    rows = await database.fetch(
        "SELECT resend_key, id, status FROM uploads WHERE resend_key = ANY($1)", list(resend_keys)
    )
    return {row[0]: Uploaded(file_id=row[1], stale=row[2] == "stale") for row in rows}


def require_started(branch: BranchState) -> None:
    if branch.run_status != "start":
        raise Conflict(
            f"The run is blocked: its status is {branch.run_status!r}, and an operator must start "
            "it before leaves can upload.",
            "run_blocked",
        )


async def _check(transaction: Transaction, branch: BranchState, contents: Contents) -> None:
    require_started(branch)
    if not isinstance(branch.service, Learning):
        return
    if contents.kind != "federated_learning":
        raise Invalid(
            f"The service {branch.service.current!r} cannot combine a payload of kind "
            f"{contents.kind}; send it to a per-field branch.",
            "wrong_kind",
        )
    if contents.weighting is None:
        raise Invalid(
            "The archive has no weighting; add one, usually the number of examples.",
            "bad_weighting",
        )
    digest = branch.run.layout_digest
    if digest and contents.layout.signature != branch.run.layout_signature:
        model = (await layouts.load(transaction.sql, branch.id, [digest]))[digest]
        raise Invalid(
            f"The upload's layout is not that of this run's model: "
            f"{differences(contents.layout, model)}; send the same model, or have the run stopped "
            "to change it.",
            "layout_mismatch",
        )


class _Placer:
    """Assigns uploads to lanes, and inserts their rows in as few statements as it can."""

    def __init__(self, lane: OpenLane) -> None:
        self._lane = lane
        self._unwritten: list[tuple[Arrival, UUID, bool]] = []

    async def place(self, arrival: Arrival) -> Uploaded:
        lane = self._lane
        newer = await _superseding_lane(lane, arrival)
        if arrival.leaf.id in lane.leaves:
            await self.write()  # The upload that it replaces may not have its row yet.
        self._unwritten.append((arrival, newer or await lane.add(arrival.leaf.id), bool(newer)))
        if lane.is_due():
            await self.write()
            await lane.close_if_due()
        return Uploaded(file_id=arrival.payload.id, stale=bool(newer))

    async def write(self) -> None:
        placed, self._unwritten = self._unwritten, []
        if not placed:
            return
        transaction, branch = self._lane.transaction, self._lane.branch
        rows = [
            (
                *(a.payload.id, a.payload.size, a.payload.crc, a.leaf.id, lane_id),
                "stale" if stale else "held",
                *(a.resend_key, a.contents.layout.digest, a.contents.weighting, a.traceparent),
            )
            for a, lane_id, stale in placed
        ]
        has_new_layout = await transaction.sql.fetchval(
            """
            WITH added AS (
                INSERT INTO uploads (
                    branch_id, expires_at, id, size, crc, leaf_id, lane_id,
                    status, resend_key, layout_digest, weighting, traceparent
                )
                SELECT $1, clock_timestamp() + $2 * interval '1 s', * FROM unnest(
                    $3::uuid[], $4::bigint[], $5::bigint[], $6::uuid[], $7::uuid[],
                    $8::text[], $9::bytea[], $10::text[], $11::float8[], $12::text[]
                )
                RETURNING layout_digest
            )
            SELECT true FROM added WHERE NOT EXISTS (
                SELECT FROM layouts WHERE branch_id = $1 AND digest = layout_digest
            )
            """,
            *(branch.id, branch.service.input_expiry_time_s, *zip(*rows, strict=True)),
        )
        if has_new_layout:
            await layouts.save(transaction.sql, branch.id, (a.contents.layout for a, *_ in placed))
        transaction.emit(branch.id, UploadsAccepted(file_ids=[row[0] for row in rows]))


async def _was_lapped(lane: OpenLane, arrival: Arrival) -> bool:
    """Return whether another leaf was in two rounds while this one trained its first update."""
    since = arrival.sdk.joined_after
    if since is None or since + 2 > lane.branch.lanes_closed + lane.closed:
        return False
    lapped: bool = await lane.transaction.sql.fetchval(
        """
        WITH since AS NOT MATERIALIZED (
            SELECT leaf_id FROM uploads u JOIN lanes l ON l.id = lane_id
            WHERE l.branch_id = $1 AND run_number = $2 AND number > $3
            AND u.status = 'held' AND l.status IN ('pending', 'complete')
        )
        SELECT CASE WHEN EXISTS (SELECT FROM since WHERE leaf_id = $4) THEN false
        ELSE (SELECT count(*) > count(DISTINCT leaf_id) FROM since) END
        """,
        *(lane.branch.id, lane.branch.run_number, since, arrival.leaf.id),
    )
    return lapped


async def _superseding_lane(lane: OpenLane, arrival: Arrival) -> UUID | None:
    """Return the newest lane that closed after the model that this update was trained on."""
    service, basis = lane.branch.service, arrival.sdk.trained_on
    if not isinstance(service, Learning):
        return None
    if basis is None and (service.round_deadline_s or await _was_lapped(lane, arrival)):
        # A first update that comes late was trained on whatever its leaf began with.
        basis = arrival.sdk.joined_after
    if basis is None or basis >= lane.branch.lanes_closed + lane.closed:
        return None
    # If that lane's result is gone, the leaf cannot fetch the model, and could never catch up. An
    # upload of weighting 0 cannot affect a result, so it may join the next round to get one.
    newest: UUID | None = await lane.transaction.sql.fetchval(
        """
        SELECT CASE WHEN $4 AND (lost OR expires_at <= now()) THEN NULL ELSE id END FROM lanes
        WHERE branch_id = $1 AND run_number = $2 AND number > $3
        AND status IN ('pending', 'complete')
        ORDER BY number DESC LIMIT 1
        """,
        *(lane.branch.id, lane.branch.run_number, basis, not arrival.contents.weighting),
    )
    return newest
