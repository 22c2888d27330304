"""Times exact pooled percentiles against `np.percentile` on the pooled array.

    python -m benchmarks.describe

Each site is a process that holds its own values. It fails if the two answers differ.
"""

import argparse
import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from tabulate import tabulate

from fedgrove import Client, Operator
from fedgrove_local.background import LocalStack, background_stack
from fedgrove_local.folder import DataFolder

PERCENTILES = [0.5, 99.5]
REPEATS = 3


def intensities(site, count):
    """Skewed, and different at each site, like the voxels of its scanner."""
    values = np.random.default_rng(site).standard_normal(count, np.float32)
    return np.exp(values * np.float32(0.5)) * np.float32(100 + 20 * site) - np.float32(80)


def run_site(site, count, credentials, together):
    table, timings = {"intensity": intensities(site, count)}, []
    with Client(credentials) as client:
        for _ in range(REPEATS):
            together.wait(300)
            started, cpu = time.perf_counter(), time.process_time()
            found = client.describe(table, PERCENTILES, exact=True, timeout=300)
            timings.append((time.perf_counter() - started, time.process_time() - cpu))
    return list(found["intensity"].percentiles.values()), found.rounds, timings


def federated(stack, sites, count):
    with Operator(stack.access.url, stack.access.api_key) as operator:
        service = {
            "current": "per-field",
            "files_per_aggregation": sites,
            "input_expiry_time_s": 600,
            "results_expiry_time_s": 600,
        }
        tree = operator.create_tree(f"describe-{time.time_ns()}")
        branch = operator.create_branch(tree.id, "intensities", service)
        leaves = [operator.create_leaf(branch.id, f"site-{site}") for site in range(sites)]
        operator.set_run(branch.id, "start")
    spawn = multiprocessing.get_context("spawn")
    with spawn.Manager() as manager, ProcessPoolExecutor(sites, spawn) as processes:
        together = manager.Barrier(sites)
        futures = [
            processes.submit(run_site, site, count, leaf.model_dump(), together)
            for site, leaf in enumerate(leaves)
        ]
        answers, rounds, timings = zip(*(future.result() for future in futures), strict=True)
    timings = np.array(timings)  # By site, repeat and clock.
    wall, cpu = timings[..., 0].max(axis=0), timings[..., 1].sum(axis=0)
    return answers, rounds[0], np.median(wall), np.median(cpu)


def central(sites, count):
    pooled = np.concatenate([intensities(site, count) for site in range(sites)])
    wall, cpu = [], []
    for _ in range(REPEATS):
        started, used = time.perf_counter(), time.process_time()
        answer = np.percentile(pooled, PERCENTILES).tolist()
        wall.append(time.perf_counter() - started)
        cpu.append(time.process_time() - used)
    return answer, statistics.median(wall), statistics.median(cpu)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sites", type=int, default=4)
    parser.add_argument("--values", type=int, default=25_000_000, help="at each site")
    parser.add_argument("--stack", type=Path, help="the data folder of a running stack")
    options = parser.parse_args()
    if options.stack:
        found = federated(LocalStack(DataFolder(options.stack)), options.sites, options.values)
    else:
        with background_stack() as stack:
            found = federated(stack, options.sites, options.values)
    answers, rounds, *times = found
    expected, *numpy_times = central(options.sites, options.values)

    print(f"{options.sites} sites of {options.values:,} float32 values; the median of {REPEATS}")
    rows = [
        ["describe(exact=True)", *answers[0], rounds, *times],
        ["np.percentile, pooled", *expected, None, *numpy_times],
    ]
    headers = ["", *(f"{each}%" for each in PERCENTILES), "rounds", "seconds", "sites' CPU seconds"]
    print(tabulate(rows, headers, floatfmt=("", ".10g", ".10g", "", ".2f", ".2f")))
    if any(answer != expected for answer in answers):
        raise SystemExit("The percentiles differ from NumPy's.")


if __name__ == "__main__":
    main()
