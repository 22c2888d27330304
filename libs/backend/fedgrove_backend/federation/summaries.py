"""Keeps the stored spans of a branch's runs in step with its rounds and reports.

A round is summarised afresh from its reports whenever it has a new one, and a larger span from its
parts. The sweeper does so in the background, and a page does what is left before it draws.
"""

import asyncio
import time
from collections.abc import Collection, Iterable, Mapping
from typing import Any
from uuid import UUID

from fedgrove_backend.db.pool import Connection, Pool, Queryable
from fedgrove_backend.federation import reported, spans
from fedgrove_backend.federation.spans import Key, Span, Summary, Timing

#: A round may have two numbers or a million, so a batch of rounds grows only while it is quick.
_FIRST_BATCH, _LARGEST_BATCH, _QUICK_S = 4, 512, 0.25
#: How many new reports are looked at to find a batch's rounds.
_REPORTS_AT_ONCE = 2000

_BEHIND = """
    SELECT b.id FROM branches b LEFT JOIN summarised done ON done.branch_id = b.id
    WHERE ((SELECT true FROM metrics WHERE branch_id = b.id AND is_new AND lane_id IS NOT NULL
        ORDER BY id LIMIT 1
    ) OR (
        SELECT true FROM lanes WHERE branch_id = b.id AND round IS NOT NULL
        AND (run_number, round) > (coalesce(done.run_number, 0), coalesce(done.round, 0))
        ORDER BY run_number, round LIMIT 1
    ))
"""
_ROUNDS = """
    SELECT id, run_number, round, ARRAY[
        greatest(date_part('epoch', opened_at - (
            SELECT finished_at FROM lanes WHERE branch_id = $1
            AND run_number = this.run_number AND round = this.round - 1
        )), 0),
        greatest(date_part('epoch', closed_at - opened_at), 0),
        greatest(date_part('epoch', finished_at - closed_at), 0)
    ] AS phases_s
    FROM lanes this WHERE branch_id = $1 AND round IS NOT NULL
"""


async def branches_behind(database: Queryable) -> list[UUID]:
    return [row[0] for row in await database.fetch(_BEHIND)]


async def catch_up(pool: Pool, branch_id: UUID, for_s: float) -> bool:
    """Summarise what is new, and return False if the time ran out first."""
    deadline = time.monotonic() + for_s
    if not await pool.fetchval(f"{_BEHIND} AND b.id = $1", branch_id):
        return True
    most = _FIRST_BATCH
    while True:
        began = time.monotonic()
        async with pool.transaction() as sql:
            if await _summarise_some(sql, branch_id, most):
                return True
        if time.monotonic() > deadline:
            return False
        is_quick = time.monotonic() - began < _QUICK_S
        most = min(2 * most, _LARGEST_BATCH) if is_quick else max(most // 2, 1)


async def discard(sql: Connection, branch_id: UUID) -> None:
    """Have a branch summarised again, in the transaction that deletes some of its reports."""
    await _lock(sql, branch_id)
    await sql.execute("DELETE FROM summarised WHERE branch_id = $1", branch_id)


async def read(
    database: Queryable, branch_id: UUID, keys: Collection[Key], titles: list[str] | None = None
) -> dict[Key, Span]:
    """Return those of these spans that exist, in order, with these metrics or else with all."""
    if not keys:
        return {}
    rows = await database.fetch(
        """
        SELECT key.*, slowest_round, slowest_phases_s, is_cut,
            CASE WHEN $5::text[] IS NULL THEN metrics ELSE (
                SELECT jsonb_object_agg(title, metrics -> title) FROM unnest($5) AS title
            ) END AS metrics
        FROM unnest($2::int[], $3::int[], $4::int[]) AS key (run_number, size, position), LATERAL (
            SELECT * FROM spans WHERE branch_id = $1
            AND (run_number, size, position) = (key.run_number, key.size, key.position) LIMIT 1
        ) AS span ORDER BY 1, 2, 3
        """,
        *(branch_id, *zip(*keys, strict=True), titles),
    )
    return await asyncio.to_thread(lambda: {Key(*row[:3]): _span(row) for row in rows})


def _span(row: Mapping[str, Any]) -> Span:
    texts = (row["metrics"] or {}).items()
    metrics = {title: Summary.decode(text) for title, text in texts if text}
    return Span(Timing(row["slowest_round"], row["slowest_phases_s"]), metrics, row["is_cut"])


async def _lock(sql: Connection, branch_id: UUID) -> Any:
    """Return the run and the round that the spans reach, or None if the branch is gone."""
    return await sql.fetchrow(
        """
        INSERT INTO summarised (branch_id) SELECT id FROM branches WHERE id = $1 FOR KEY SHARE
        ON CONFLICT (branch_id) DO UPDATE SET round = summarised.round RETURNING run_number, round
        """,
        branch_id,
    )


async def _summarise_some(sql: Connection, branch_id: UUID, most: int) -> bool:
    """Summarise some rounds that are new or have new reports, and return whether that was all."""
    if (reached := await _lock(sql, branch_id)) is None:
        return True
    query = f"{_ROUNDS} AND (run_number, round) > ($2, $3) ORDER BY run_number, round LIMIT $4"
    new = await sql.fetch(query, branch_id, *reached, most + 1)
    if rounds := new[:most]:
        query = "UPDATE summarised SET run_number = $2, round = $3 WHERE branch_id = $1"
        await sql.execute(query, branch_id, rounds[-1]["run_number"], rounds[-1]["round"])
    waiting = await sql.fetch(
        """
        SELECT lane_id FROM metrics WHERE branch_id = $1 AND is_new AND lane_id IS NOT NULL
        ORDER BY id LIMIT $2
        """,
        *(branch_id, _REPORTS_AT_ONCE + 1),
    )
    revised = list(dict.fromkeys(row[0] for row in waiting))
    is_all = len(new) <= most and len(revised) <= most and len(waiting) <= _REPORTS_AT_ONCE
    lane_ids = list({*revised[:most], *(row["id"] for row in rounds)})
    # Marks go before the reports are read, so one that arrives meanwhile keeps its mark. A lane
    # that is not yet a round is read once it is one. Locked reports are being deleted.
    await sql.execute(
        """
        UPDATE metrics SET is_new = false WHERE id = ANY(ARRAY(
            SELECT id FROM unnest($1::uuid[]) AS lane, LATERAL (
                SELECT id FROM metrics WHERE lane_id = lane AND is_new FOR UPDATE SKIP LOCKED
            ) AS report
        ))
        """,
        lane_ids,
    )
    query = f"""
        SELECT found.* FROM unnest($2::uuid[]) AS lane,
            LATERAL ({_ROUNDS} AND id = lane LIMIT 1) AS found
    """
    await _summarise(sql, branch_id, await sql.fetch(query, branch_id, lane_ids))
    return is_all


async def _summarise(sql: Connection, branch_id: UUID, rounds: list[Any]) -> None:
    if not rounds:
        return
    reports = await reported.on_lanes(sql, branch_id, [row["id"] for row in rounds])
    rows = {Key(row["run_number"], 1, row["round"] - 1): row for row in rounds}
    larger = spans.enclosing(rows)
    changed = [*rows, *larger]
    known = await read(sql, branch_id, {p for key in larger for p in key.parts()} - set(changed))

    def work_out() -> list[tuple[object, ...]]:
        for key, (lane_id, _, number, phases_s) in rows.items():
            values = reports[lane_id].metrics.items()
            metrics = {title: Summary.of_round(number, each) for title, each in values}
            known[key] = Span.of(Timing(number, phases_s), metrics, reports[lane_id].is_cut)
        for key in larger:
            known[key] = Span.of_parts([known[part] for part in key.parts() if part in known])
        return [(branch_id, *key, *_columns(known[key])) for key in changed]

    await sql.executemany(
        """
        INSERT INTO spans VALUES ($1, $2, $3, $4, $5, $6, $7, $8)
        ON CONFLICT (branch_id, run_number, size, position) DO UPDATE
        SET slowest_round = $5, slowest_phases_s = $6, metrics = $7, is_cut = $8
        """,
        await asyncio.to_thread(work_out),
    )


def _columns(span: Span) -> Iterable[object]:
    metrics = {title: summary.encode() for title, summary in span.metrics.items()}
    return *span.slowest, metrics, span.is_cut
