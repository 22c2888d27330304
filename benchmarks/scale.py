"""The far ends: a huge model, crowds, many branches, long runs and long lists."""

import argparse
import asyncio
import resource
import statistics
import tempfile
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import asyncpg
import httpx
import numpy as np
import psutil
from websockets.asyncio.client import connect

from benchmarks import workloads
from benchmarks.fedgrove_round import Job, make_branch, measure
from benchmarks.footprint import Footprint
from fedgrove import Client, Operator
from fedgrove_local.background import background_stack


def memory(footprint):
    return f"largest service {footprint.service_mb:.0f} MB, stack {footprint.stack_mb:.0f} MB"


def bert(stack):
    figures = measure(stack, Job("bert", 4, 4))
    yield f"bert, 4 leaves: {figures.round_s:.2f} s a round; {memory(figures.footprint)}"


def huge_model(stack):
    layer, layers = np.random.default_rng(0).standard_normal(25_000_000, np.float32), 50
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as threads:
        clients = [
            Client(leaf, output_dir=f"{folder}/{leaf['id']}") for leaf in make_branch(stack, 2)
        ]
        files = [
            client.save_weights(f"{folder}/{index}", 1, [layer * (2 * index)] * layers)
            for index, client in enumerate(clients)
        ]

        def take_part(client, file):
            client.file_upload(file)
            return client.file_download(client.queue.get(timeout=900))

        with Footprint(stack) as footprint:
            began = time.perf_counter()
            results = list(threads.map(take_part, clients, files))
            seconds = time.perf_counter() - began
        with np.load(results[0]) as result:
            assert [np.array_equal(values, layer) for values in result.values()] == [True] * layers
        with zipfile.ZipFile(results[1]) as other:
            assert other.testzip() is None
    yield f"5 GB from files, 2 leaves: {seconds:.0f} s; {memory(footprint)}"


def thousand_leaves(stack):
    crowd = measure(stack, Job("crowd", 100, 10)).round_s
    for service in ("average", "median"):
        figures = measure(stack, Job("crowd", 1000, 4, service))
        yield (
            f"1,000 leaves of 1 MB, {service}: {figures.round_s:.1f} s, which is "
            f"{figures.round_s / crowd:.1f} rounds of 100; {memory(figures.footprint)}"
        )


def sockets(stack, count=10_000):
    leaves = make_branch(stack, count // 4, files_per_aggregation=1) * 4
    url = stack.access.url

    async def open_socket(http, leaf):
        bearer = {"Authorization": f"Bearer {leaf['id']}:{leaf['session_token']}"}
        ticket = (await http.post(f"{url}/api/v1/ws/ticket", headers=bearer)).json()["data"]
        query = f"ticket={ticket['ticket_id']}&request_id={ticket['request_id']}"
        address = f"ws{url.removeprefix('http')}/api/v1/ws?{query}"
        socket = await connect(address, proxy=None, ping_interval=None, compression=None)
        await socket.recv()
        return socket

    async def announce():
        opened, waiting = [], iter(leaves)
        async with httpx.AsyncClient(trust_env=False, timeout=60) as http:
            while batch := list(islice(waiting, 8)):
                opened += await asyncio.gather(*(open_socket(http, leaf) for leaf in batch))
        client, began = Client(leaves[0]), time.perf_counter()
        client.exchange([np.ones(1)], 1)
        for socket in opened:
            assert "aggregation_status" in await socket.recv()
        return time.perf_counter() - began

    with Footprint(stack) as footprint:
        seconds = asyncio.run(announce())
    yield f"{count:,} sockets: all told {seconds:.2f} s after the upload; {memory(footprint)}"


def many_branches(stack):
    model = list(workloads.initial_layers("tiny"))
    clients = [Client(make_branch(stack, 1)[0]) for _ in range(200)]
    stopped = threading.Event()

    def rounds(client, pause_s):
        seconds = []
        while not stopped.wait(pause_s * np.random.default_rng().uniform(0, 2)):
            began = time.perf_counter()
            client.exchange(model, 1)
            seconds.append(time.perf_counter() - began)
        return seconds

    with ThreadPoolExecutor(len(clients)) as threads:
        running = [threads.submit(rounds, client, 10) for client in clients]
        try:
            large = measure(stack, Job("bert", 2, 6))
        finally:
            stopped.set()
        small = np.concatenate([each.result() for each in running])
    median, slow = np.percentile(small, [50, 99])
    yield (
        f"200 tiny branches beside bert ({large.round_s:.1f} s a round): {len(small)} rounds, "
        f"median {median:.3f} s, 99th percentile {slow:.3f} s; {memory(large.footprint)}"
    )


def long_run(stack):
    services = [psutil.Process(stack.pids(name)[0]) for name in ("api", "aggregator")]
    for part in range(1, 5):
        seconds = measure(stack, Job("tiny", 10, 500)).round_s
        rss = sum(each.memory_info().rss for each in services) / 1e6
        opened = [path for each in services for path in Path(f"/proc/{each.pid}/fd").iterdir()]
        spooled = sum(
            path.stat().st_size
            for path in opened
            if path.is_file() and "spools" in str(path.readlink())
        )
        yield (
            f"after {500 * part:,} rounds: {seconds:.4f} s a round; services {rss:.0f} MB, "
            f"{len(opened)} descriptors, {spooled / 1e6:.1f} MB of temporary files"
        )


def long_lists(stack):
    (leaf,) = make_branch(stack, 1)

    async def fill():
        database = await asyncpg.connect(stack.running.settings["FEDGROVE_DATABASE_URL"])
        await database.execute(
            """
            WITH counted AS (UPDATE branches SET lanes_closed = 100000 WHERE id = $1)
            INSERT INTO lanes (id, branch_id, run_number, status, number, closed_at, finished_at)
            SELECT gen_random_uuid(), $1, 1, 'voided', n, now(), now()
            FROM generate_series(1, 100000) AS n
            """,
            leaf["branch_id"],
        )
        await database.close()

    asyncio.run(fill())
    operator, client = Operator(stack.access.url, stack.access.api_key), Client(leaf)
    for label, call in {
        "the newest 200 rounds": lambda: list(
            islice(operator.aggregations(leaf["branch_id"]), 200)
        ),
        "a round": lambda: client.exchange([np.ones(1)], 1),
    }.items():
        seconds = []
        for _ in range(20):
            began = time.perf_counter()
            call()
            seconds.append(time.perf_counter() - began)
        yield f"after 100,000 aggregations, {label}: {1000 * statistics.median(seconds):.0f} ms"


CASES = {
    case.__name__: case
    for case in (bert, huge_model, thousand_leaves, sockets, many_branches, long_run, long_lists)
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", choices=CASES, action="append", help="default: all")
    chosen = parser.parse_args().case or CASES
    for name in chosen:
        with background_stack() as stack:
            # Raised only now, so that the stack starts under the user's own limit.
            most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65536), most))
            for line in CASES[name](stack):
                print(line, flush=True)


if __name__ == "__main__":
    main()
