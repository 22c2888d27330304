"""Accepts or rejects stored uploads. Those that arrive together share one commit."""

from collections.abc import Iterable
from uuid import UUID

from fedgrove_aggregation.refusals.layout_checks import differences
from fedgrove_api.uploads.placing import Arrival, Placer
from fedgrove_backend.auth.leaves import require_current
from fedgrove_backend.db.pool import Queryable
from fedgrove_backend.events.outbox import Outbox, Transaction
from fedgrove_backend.federation import branches, layouts
from fedgrove_backend.federation.branches import BranchState
from fedgrove_backend.federation.open_lane import OpenLane
from fedgrove_schema.leaf_api import Uploaded
from fedgrove_schema.problems import Conflict, Invalid, NotFound, Problem
from fedgrove_schema.services import Learning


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
        placer = Placer(await OpenLane.settled(transaction, branch))
        for arrival in arrivals:
            if arrival.resend_key in sent:
                answers.append(sent[arrival.resend_key])
                continue
            try:
                await require_current(transaction.sql, arrival.leaf, branch.token_changes)
                await _check(transaction, branch, arrival)
                answers.append(uploaded := await placer.place(arrival))
            except Problem as rejection:
                answers.append(rejection)
                continue
            if arrival.resend_key:
                sent[arrival.resend_key] = uploaded
        await placer.write()
    return answers


async def earlier_sends(
    database: Queryable, resend_keys: Iterable[bytes | None]
) -> dict[bytes | None, Uploaded | Problem]:
    """Return the answer for each upload that has been sent before, or has been taken back."""
    rows = await database.fetch(
        """
        SELECT resend_key, u.id AS file_id, attended_until IS NOT NULL AS needs_attending,
            CASE WHEN u.status = 'stale' THEN number END AS overtaken_by
        FROM uploads u JOIN lanes ON lanes.id = lane_id WHERE resend_key = ANY($1)
        UNION ALL
        SELECT resend_key, NULL, NULL, NULL FROM withdrawals WHERE resend_key = ANY($1)
        """,
        list(resend_keys),
    )
    taken_back = "This upload was taken back; send it again with a new timestamp."
    return {
        row[0]: Uploaded(**row) if row["file_id"] else Conflict(taken_back, "withdrawn")
        for row in rows
    }


def require_started(branch: BranchState) -> None:
    if branch.run_status != "start":
        raise Conflict(
            f"The run is blocked: its status is {branch.run_status!r}, and an operator must start "
            "it before leaves can upload.",
            "run_blocked",
        )


async def _check(transaction: Transaction, branch: BranchState, arrival: Arrival) -> None:
    require_started(branch)
    contents, quorum = arrival.contents, branch.service.files_per_aggregation
    if arrival.sdk.min_sites > quorum:
        raise Invalid(
            f"This site's min_sites is {arrival.sdk.min_sites}, and a round of this branch closes "
            f"with {quorum}; ask the operator to raise the quorum, or lower min_sites.",
            "too_few_sites",
        )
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
