"""How long the dashboard's pages take with 1,000 leaves, 2,000 fields and 100,000 rounds.

The fields come from real uploads. The crowd's and the long run's histories are written straight
into the database, as running them would take hours.
"""

import asyncio
import contextlib
import statistics
import sys
import time
from collections.abc import Iterator
from uuid import UUID

import asyncpg
import numpy as np
from tabulate import tabulate

from benchmarks.browser import MISSING, chromium, find_chromium
from fedgrove import Client, Operator, RoundRefused
from fedgrove.analytics.bundles import bundle
from fedgrove_backend.federation import summaries
from fedgrove_local.background import LocalStack, background_stack

TARGET_MS, LOADS = 300, 5
_EXPIRY = {"input_expiry_time_s": 86400, "results_expiry_time_s": 86400}

#: Gives a branch this many leaves and finished rounds, each with every leaf's upload and report.
HISTORY = """
    WITH leaf AS (
        INSERT INTO leaves (branch_id, name, token_hash, last_seen_at)
        SELECT $1, 'site-' || n, '', now() FROM generate_series(1, $2::int) AS n RETURNING id
    ), lane AS (
        INSERT INTO lanes (
            id, branch_id, run_number, status, number, round, sites,
            opened_at, closed_at, finished_at, expires_at
        )
        SELECT gen_random_uuid(), $1, 1, 'complete', n, n, 2,
            at, at + random() * interval '20 s', at + interval '21 s', at + interval '1 d'
        FROM generate_series(1, $3::int) AS n,
            LATERAL (SELECT now() - ($3 - n + 1) * interval '1 min' AS at) AS opening
        RETURNING id, round, opened_at
    ), upload AS (
        INSERT INTO uploads (
            id, branch_id, leaf_id, lane_id, status, layout_digest, weighting, size, crc, stored,
            created_at, expires_at
        )
        SELECT gen_random_uuid(), $1, leaf.id, lane.id, 'held', '', 1, 1000000, 0, false,
            opened_at, opened_at
        FROM lane, leaf
    ), branch AS (UPDATE branches SET lanes_closed = $3 WHERE id = $1)
    INSERT INTO metrics (branch_id, leaf_id, lane_id, mode, data, report_hash)
    SELECT $1, leaf.id, lane.id, 'test',
        json_build_object('loss', (1 + random()) / sqrt(round), 'accuracy', 1 - random() / round),
        uuid_send(gen_random_uuid())
    FROM lane, leaf
"""
_TIMES = """() => {
    const [load] = performance.getEntriesByType("navigation");
    return [load.responseEnd - load.requestStart, load.loadEventStart];
}"""


async def _write_history(stack: LocalStack, branch_id: UUID, leaves: int, rounds: int) -> None:
    connection = await asyncpg.connect(stack.running.settings["FEDGROVE_DATABASE_URL"])
    await connection.execute(HISTORY, branch_id, leaves, rounds)
    await connection.execute("ANALYZE")  # Autovacuum would have, in the time that this stands for.
    # The sweeper, too, would have kept up.
    began = time.monotonic()
    while branch_id in await summaries.branches_behind(connection):  # noqa: ASYNC110
        await asyncio.sleep(0.2)
    print(f"Summarised {leaves * rounds:,} reports in {time.monotonic() - began:.1f} s.")
    await connection.execute("ANALYZE")
    await connection.close()


def _pages(stack: LocalStack, operator: Operator) -> Iterator[tuple[str, str, str]]:
    """Make the branches, and yield the load, name and path of each page to time."""
    tree = operator.create_tree("benchmark")
    for load, leaves, rounds in [("1,000 leaves", 1000, 50), ("100,000 rounds", 2, 100_000)]:
        service = {"current": "average", "files_per_aggregation": leaves, **_EXPIRY}
        branch = operator.create_branch(tree.id, load, service).id
        asyncio.run(_write_history(stack, branch, leaves, rounds))
        operator.set_run(branch, "start")
        last = next(operator.aggregations(branch)).id
        for name, part in [("run", ""), ("rounds", "/rounds"), ("a round", f"/rounds/{last}")]:
            yield load, name, f"/branches/{branch}{part}"
        yield load, "run, one leaf", f"/branches/{branch}?leaf=site-1&last=3000"
        yield load, "leaves", f"/branches/{branch}/leaves"

    service = {"current": "per-field", "files_per_aggregation": 1, **_EXPIRY}
    branch = operator.create_branch(tree.id, "2,000 fields", service).id
    table = {f"column{index}": np.arange(index + 2.0) for index in range(334)}
    with Client(operator.create_leaf(branch, "site").model_dump(mode="json")) as client:
        operator.set_run(branch, "start")
        with contextlib.suppress(RoundRefused):
            client.exchange(bundle(table, min_count=1))
        operator.assign(branch, {each.name: each.suggested for each in operator.fields(branch)})
        operator.set_run(branch, "start")
        client.exchange(bundle(table, min_count=1))
    last = client.last_result.aggregation_id
    for name, part in [("run", ""), ("fields", "/fields"), ("a result", f"/rounds/{last}")]:
        yield "2,000 fields", name, f"/branches/{branch}{part}"
    yield "all three", "trees", "/"
    yield "all three", "audit log", "/audit"


def measure(stack: LocalStack, pages: list[tuple[str, str, str]], link: str) -> list[list[object]]:
    rows = []
    with chromium() as browser:
        page = browser.new_page(base_url=stack.access.url)
        page.goto(link, wait_until="commit")
        page.wait_for_url("/")
        for load, name, path in pages:
            times = []
            for _ in range(LOADS):
                assert page.goto(path).ok, path
                times.append(page.evaluate(_TIMES))
            served, loaded = (round(statistics.median(each)) for each in zip(*times, strict=True))
            rows.append([load, name, served, loaded, "yes" if loaded < TARGET_MS else "NO"])
    return rows


def main() -> None:
    if not find_chromium():
        sys.exit(MISSING)
    with background_stack() as stack, Operator(stack.access.url, stack.access.api_key) as operator:
        rows = measure(stack, list(_pages(stack, operator)), operator.sign_in_link().url)
    print(tabulate(rows, ["load", "page", "server ms", "loaded ms", f"under {TARGET_MS} ms"]))
    print(f"\nMedians of {LOADS} loads in Chromium, to the load event, with its scripts run.")


if __name__ == "__main__":
    main()
