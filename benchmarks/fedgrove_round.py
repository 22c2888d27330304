"""Times rounds on Fedgrove, with leaves arranged as in `flower_round`.

    python -m benchmarks.fedgrove_round --workload resnet18 --service median

It prints where the processor time of a round goes, and fails if the final model is wrong.
"""

import argparse
import logging
import multiprocessing
import statistics
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
lazy import branchkey

from benchmarks import workloads
from benchmarks.footprint import Footprint
from fedgrove import Client, Operator
from fedgrove_local.background import LocalStack, background_stack
from fedgrove_local.folder import DataFolder

SERVICES = {
    "average": {"current": "average"},
    "median": {"current": "median"},
    "trimmed-mean": {"current": "trimmed-mean", "trim_fraction": 0.25},
    "maml": {"current": "maml", "meta_learning_rate": 0.5},
    "sgd": {
        "current": "fedopt",
        "server_optimizer": {"name": "sgd", "learning_rate": 1.0, "momentum": 0.5},
    },
    "adam": {"current": "fedopt", "server_optimizer": {"name": "adam", "learning_rate": 0.01}},
    "per-field": {"current": "per-field"},
}
WAYS = ("exchange", "files", "branchkey")
_PROCESSES = 10


@dataclass(frozen=True)
class Job:
    workload: str
    leaves: int
    rounds: int
    service: str = "average"
    way: str = "exchange"


@dataclass(frozen=True)
class Figures:
    #: Each round's, but for the first, which includes start-up.
    seconds: list[float]
    #: Processor seconds per round, by part.
    cpu_s: dict[str, float]
    footprint: Footprint

    @property
    def round_s(self):
        return statistics.median(self.seconds)


def make_branch(stack, leaves, **service):
    """Return the credentials of a started branch's leaves."""
    settings = {"files_per_aggregation": leaves, "current": "average"}
    settings |= {"input_expiry_time_s": 3600, "results_expiry_time_s": 3600}
    with Operator(stack.access.url, stack.access.api_key) as operator:
        tree = operator.create_tree(f"bench-{time.time_ns()}")
        branch = operator.create_branch(tree.id, "b", settings | service)
        operator.set_run(branch.id, "start")
        made = [operator.create_leaf(branch.id, f"leaf-{index}") for index in range(leaves)]
    return [leaf.model_dump(mode="json") for leaf in made]


def measure(stack, job):
    service = SERVICES[job.service]
    if job.service == "per-field":
        count = len(workloads.layer_shapes(job.workload))
        service |= {"field_primitives": {f"layer_{i}": "weighted_mean" for i in range(count)}}
    leaves = list(enumerate(make_branch(stack, job.leaves, **service)))
    shares = [leaves[first::_PROCESSES] for first in range(min(_PROCESSES, job.leaves))]
    context = multiprocessing.get_context("spawn")
    with Footprint(stack) as footprint, ProcessPoolExecutor(len(shares), context) as processes:
        before = footprint.cpu_s()
        reports = list(processes.map(partial(_run_leaves, job), shares))
        used = footprint.cpu_s() - before + Counter(leaves=sum(cpu for _, cpu in reports))
    seconds = [end - start for start, end in pairwise(reports[0][0])]
    return Figures(seconds, {name: cpu / job.rounds for name, cpu in used.items()}, footprint)


def _run_leaves(job, share):
    """Return when the first of these leaves got each result, and their processor time."""
    logging.disable(logging.WARNING)
    if len(share) > 10:
        # So many threads, each asking for the GIL every 5 ms, would take both cores from the stack.
        sys.setswitchinterval(0.5)
    models = [list(workloads.initial_layers(job.workload)) for _ in share]
    began = time.process_time()
    # The published client prints a line for each call.
    with redirect_stdout(None), ThreadPoolExecutor(len(share)) as threads:
        finished = list(threads.map(partial(_run_leaf, job), share, models))
    used = time.process_time() - began
    if share[0][0] == 0:
        _check(job, models[0])
    return finished[0], used


def _run_leaf(job, leaf, model):
    index, credentials = leaf
    offset, weighting = _offset(job, index), workloads.client_weight(index)
    finished_at = []
    with tempfile.TemporaryDirectory() as folder, _client(job, credentials, folder) as client:
        for _ in range(job.rounds):
            for layer in model:
                layer += offset
            if job.way == "exchange":
                model[:] = client.exchange(model, weighting, timeout=900)
            else:
                model[:] = _through_files(client, model, weighting, folder)
            finished_at.append(time.perf_counter())
    return finished_at


def _client(job, credentials, folder):
    if job.way != "branchkey":
        return Client(credentials, output_dir=folder)

    return branchkey.Client(
        branchkey.Credentials.from_dict(credentials),
        branchkey.APIConfig(host=credentials["url"], ssl=False),
        output_dir=folder,
    )


def _through_files(client, model, weighting, folder):
    client.file_upload(client.save_weights(f"{folder}/weights", weighting, model))
    path = Path(client.file_download(client.queue.get(timeout=900)))
    with np.load(path) as archive:
        result = [archive[f"layer_{index}"] for index in range(len(model))]
    path.unlink()
    return result


def _offset(job, index):
    """Long or crowded runs take smaller steps, so that float32 can still check them."""
    return workloads.client_offset(index) * min(1, 1000 / (job.rounds * job.leaves))


def _check(job, model):
    moved = _expected_move(job)
    for start, end in zip(workloads.initial_layers(job.workload), model, strict=True):
        error = np.abs(start.astype(np.float64) + moved - end).max()
        if not error <= workloads.TOLERANCE * max(1, job.rounds / 200):
            raise AssertionError(f"the final model is off by {error:g}")


def _expected_move(job):
    """Every value moves alike, so one number, worked out here, checks a whole run."""
    offsets = np.array([_offset(job, index) for index in range(job.leaves)])
    weights = [workloads.client_weight(index) for index in range(job.leaves)]
    mean, cut, later = np.average(offsets, weights=weights), job.leaves // 4, job.rounds - 1
    return {
        "median": job.rounds * np.median(offsets),
        "trimmed-mean": job.rounds * offsets[cut : job.leaves - cut].mean(),
        "maml": mean + later * 0.5 * mean,
        "sgd": mean + sum(mean * (2 - 0.5**step) for step in range(later)),
        "adam": mean + later * 0.01,  # Under a constant gradient, each step is the learning rate.
    }.get(job.service, job.rounds * mean)


def main():
    parser = argparse.ArgumentParser(description="Time rounds on Fedgrove, over loopback.")
    parser.add_argument("--workload", choices=workloads.WORKLOADS, default="tiny")
    parser.add_argument("--leaves", type=int, help="default: the workload's usual number")
    parser.add_argument("--rounds", type=int, default=10, help="including the untimed first")
    parser.add_argument("--service", choices=SERVICES, default="average")
    parser.add_argument("--way", choices=WAYS, default="exchange")
    parser.add_argument("--stack", type=Path, help="use the stack that runs in this data folder")
    args = parser.parse_args()
    leaves = args.leaves or workloads.DEFAULT_CLIENTS[args.workload]
    job = Job(args.workload, leaves, args.rounds, args.service, args.way)
    if args.stack:
        figures = measure(LocalStack(DataFolder(args.stack)), job)
    else:
        with background_stack() as stack:
            figures = measure(stack, job)
    footprint = figures.footprint
    print(f"{job}: {figures.round_s:.4f} s a round, {min(figures.seconds):.4f} s at best")
    cpu = ", ".join(f"{name} {1000 * used:.1f}" for name, used in figures.cpu_s.items())
    print(f"processor ms a round: {cpu}; in all {1000 * sum(figures.cpu_s.values()):.1f}")
    memory = ", ".join(f"{name} {mb:.0f}" for name, mb in footprint.part_mb.items())
    print(f"peak MB: {memory}; the whole stack {footprint.stack_mb:.0f}")


if __name__ == "__main__":
    main()
