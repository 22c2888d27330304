"""Records in the audit log the uploads that count in no round, and reads back those that stand.

A leaf's repeats of one cause in a run are counted in one entry for a day, so that a script in a
loop cannot fill the log.
"""

from collections.abc import Collection
from datetime import datetime
from typing import Literal, NamedTuple
from uuid import UUID

from fedgrove_backend.db.pool import Queryable
from fedgrove_backend.events.outbox import Transaction
from fedgrove_backend.federation.branches import BranchState
from fedgrove_schema.problems import Problem
from fedgrove_schema.services import Learning

type Kind = Literal["rejected", "left_out", "expired"]

_MOST_CHARACTERS = 1000
_FROM_THE_MODEL = (
    "A script that starts again must carry on from the run's newest model, which `client.latest()` "
    "returns. The branchkey client has no such call, and its update counts whatever it was trained "
    "on: have it load the last result that it downloaded, or else stop the run first."
)
#: The remedies of the rejections that an operator, and not the site, can cure.
_FOR_OPERATORS = {
    "too_few_sites": "Raise the quorum to the site's min_sites or above",
    "branch_full": "Delete results, or raise FEDGROVE_MAX_BRANCH_BYTES on the server",
    "too_large": "Have the site send less, or raise that limit on the server",
}


class Setback(NamedTuple):
    kind: Kind
    code: str
    cause: str
    remedy: str


class Standing(NamedTuple):
    """A leaf's latest setback, which no accepted upload has followed."""

    leaf_id: UUID
    setback: Setback
    times: int
    last_at: datetime


def rejection(branch: BranchState, problem: Problem) -> Setback:
    # The message quotes names from the upload, which PostgreSQL may be unable to hold.
    cause = "".join(each if each.isprintable() else "?" for each in str(problem)[:_MOST_CHARACTERS])
    remedy = "Pass this on to the site, and have it upload again once it is corrected."
    if problem.code in _FOR_OPERATORS:
        remedy = f"{_FOR_OPERATORS[problem.code]}; then have the site upload again."
    if isinstance(branch.service, Learning) and branch.run.rounds:
        remedy += f" {_FROM_THE_MODEL}"
    return Setback("rejected", problem.code, cause, remedy)


def leaving_out(branch: BranchState) -> Setback:
    if not isinstance(branch.service, Learning):
        return Setback(
            "left_out",
            "stale",
            "The other sites' round closed without it, so their answer does not hold its values.",
            "For every site to be in an answer, the quorum must be every leaf, and all sites must "
            "then ask again.",
        )
    return Setback(
        "left_out",
        "stale",
        "It was not trained on the run's newest model: a round closed while the site was training, "
        "or its script started without that model.",
        "A slow site goes on from the newest model by itself; to count it in every round, wait for "
        f"every leaf, with a longer deadline or none. {_FROM_THE_MODEL}",
    )


def expiry(branch: BranchState) -> Setback:
    return Setback(
        "expired",
        "expired",
        f"It waited {branch.service.input_expiry_time_s:,} s for the other sites, which is as long "
        "as the branch keeps an upload.",
        "Pause, raise input_expiry_time_s above the slowest site's time and start; then have the "
        "site upload again.",
    )


async def record(
    transaction: Transaction, branch: BranchState, leaf_ids: Collection[UUID], setback: Setback
) -> None:
    """Record that these leaves met a setback. The caller must hold the branch's lock."""
    await transaction.sql.execute(
        """
        WITH repeated AS (
            UPDATE audit SET detail = detail::jsonb || $5::json::jsonb || jsonb_build_object(
                'count', (detail ->> 'count')::bigint + 1, 'last_at', clock_timestamp()
            )
            WHERE branch_id = $1 AND type LIKE 'upload.%' AND type = $4
            AND detail ->> 'run_number' = $2::int::text
            AND detail ->> 'leaf_id' = ANY($3::uuid[]::text[])
            AND detail ->> 'code' = $5::json ->> 'code' AND at > now() - interval '1 day'
            RETURNING (detail ->> 'leaf_id')::uuid AS leaf_id
        )
        INSERT INTO audit (branch_id, branch_name, tree_id, tree_name, type, detail)
        SELECT b.id, b.name, t.id, t.name, $4, $5::json::jsonb || jsonb_build_object(
            'run_number', $2::int, 'leaf_id', l.id, 'name', l.name,
            'count', 1, 'last_at', clock_timestamp()
        )
        FROM leaves l JOIN branches b ON b.id = branch_id JOIN trees t ON t.id = tree_id
        WHERE l.id = ANY($3) AND l.id NOT IN (SELECT leaf_id FROM repeated)
        """,
        *(branch.id, branch.run_number, list(leaf_ids), f"upload.{setback.kind}"),
        {"code": setback.code, "cause": setback.cause, "remedy": setback.remedy},
    )


async def standing(database: Queryable, branch_id: UUID, run_number: int) -> list[Standing]:
    rows = await database.fetch(
        """
        SELECT * FROM (
            SELECT DISTINCT ON (leaf_id) leaf_id, last_at, type, detail FROM audit, LATERAL (
                SELECT (detail ->> 'leaf_id')::uuid, (detail ->> 'last_at')::timestamptz
            ) AS entry (leaf_id, last_at)
            WHERE branch_id = $1 AND type LIKE 'upload.%'
            AND detail ->> 'run_number' = $2::int::text
            ORDER BY leaf_id, last_at DESC
        ) AS latest
        WHERE last_at >= ALL (
            SELECT created_at FROM uploads WHERE uploads.leaf_id = latest.leaf_id
            ORDER BY arrival DESC LIMIT 1
        )
        """,
        *(branch_id, run_number),
    )
    return [
        Standing(
            leaf_id,
            Setback(kind.removeprefix("upload."), entry["code"], entry["cause"], entry["remedy"]),
            entry["count"],
            last_at,
        )
        for leaf_id, last_at, kind, entry in rows
    ]
