"""Puts an accepted upload in the open lane, or leaves it out as stale."""

from dataclasses import dataclass
from typing import Literal, NamedTuple
from uuid import UUID

from fedgrove_api.uploads.bases import basis_of, outsiders
from fedgrove_api.uploads.decoding import Contents
from fedgrove_backend.auth.leaves import LeafIdentity
from fedgrove_backend.federation import layouts, setbacks
from fedgrove_backend.federation.branches import BranchState
from fedgrove_backend.federation.open_lane import Member, Newest, OpenLane
from fedgrove_backend.storage.store import StoredObject
from fedgrove_schema.events import UploadsAccepted, UploadsLeftOut
from fedgrove_schema.leaf_api import SdkMetadata, Uploaded
from fedgrove_schema.services import Learning


@dataclass(frozen=True)
class Arrival:
    leaf: LeafIdentity
    payload: StoredObject
    contents: Contents
    resend_key: bytes | None
    sdk: SdkMetadata
    traceparent: str | None


class _Placed(NamedTuple):
    arrival: Arrival
    member: Member
    lane_id: UUID
    status: Literal["held", "stale"]


class Placer:
    """Assigns uploads to lanes, and inserts their rows in as few statements as it can."""

    def __init__(self, lane: OpenLane) -> None:
        self._lane = lane
        self._unwritten: list[_Placed] = []

    async def place(self, arrival: Arrival) -> Uploaded:
        lane, leaf_id, file_id = self._lane, arrival.leaf.id, arrival.payload.id
        member, newest = _member(lane.branch, arrival), lane.newest
        basis = await basis_of(lane, leaf_id, arrival.sdk.basis, member.is_weighted)
        if newest and (basis is None or not await self._make_room(newest, leaf_id, member, basis)):
            self._unwritten.append(_Placed(arrival, member, newest.id, "stale"))
            lane.transaction.emit(lane.branch.id, UploadsLeftOut())
            return Uploaded(file_id=file_id, overtaken_by=newest.number)
        if leaf_id in lane.members:
            await self.write()  # The upload that it replaces may not have its row yet.
        lane_id = await lane.add(leaf_id, member, basis or 0)
        self._unwritten.append(_Placed(arrival, member, lane_id, "held"))
        if lane.is_due():
            await self.write()
            await lane.close_if_due()
        return Uploaded(file_id=file_id, needs_attending=not member.is_present)

    async def _make_room(self, newest: Newest, leaf_id: UUID, member: Member, basis: int) -> bool:
        """Leave out the waiting uploads that this one overtakes, and return whether it may join."""
        lane, overtaken = self._lane, set[UUID]()
        if lane.basis < basis:
            overtaken = set(lane.members)
        elif any(
            other.continues != member.continues and (other.is_present or member.continues)
            for other in lane.members.values()
        ):
            # The sites of a job's previous step have its next round to themselves.
            overtaken = await outsiders(lane, newest, {leaf_id, *lane.members})
            if leaf_id in overtaken:
                return False
        if overtaken:
            await self.write()
            await lane.leave_out(overtaken, newest.id)
        return True

    async def write(self) -> None:
        placed, self._unwritten = self._unwritten, []
        if not placed:
            return
        transaction, branch = self._lane.transaction, self._lane.branch
        rows = [
            (
                *(a.payload.id, a.payload.size, a.payload.crc, a.leaf.id, lane_id, status),
                *(a.resend_key, a.contents.layout.digest, a.contents.weighting, a.traceparent),
                *(a.sdk.label, member.min_sites, member.continues),
                None if member.is_present else "-infinity",
            )
            for a, member, lane_id, status in placed
        ]
        has_new_layout = await transaction.sql.fetchval(
            """
            WITH added AS (
                INSERT INTO uploads (
                    branch_id, expires_at, id, size, crc, leaf_id, lane_id, status,
                    resend_key, layout_digest, weighting, traceparent,
                    label, min_sites, continues, attended_until
                )
                SELECT $1, clock_timestamp() + $2 * interval '1 s', * FROM unnest(
                    $3::uuid[], $4::bigint[], $5::bigint[], $6::uuid[], $7::uuid[], $8::text[],
                    $9::bytea[], $10::text[], $11::float8[], $12::text[],
                    $13::text[], $14::int[], $15::bool[], $16::text[]::timestamptz[]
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
        if stale := {a.leaf.id for a, *_, status in placed if status == "stale"}:
            await setbacks.record(transaction, branch, stale, setbacks.leaving_out(branch))


def _member(branch: BranchState, arrival: Arrival) -> Member:
    sdk, per_field = arrival.sdk, not isinstance(branch.service, Learning)
    return Member(
        is_weighted=bool(arrival.contents.weighting),
        min_sites=max(branch.min_sites, sdk.min_sites),
        continues=bool(per_field and sdk.basis and sdk.basis.continues),
        # A model stays good for its round if its program dies, but a question dies with its call.
        is_present=not (per_field and sdk.awaited),
    )
