"""Time FedAvg rounds on Flower's gRPC streaming server, over loopback.

    .venv-flower/bin/python -m benchmarks.flower_round --workload resnet18 --clients 8 --rounds 10

This uses ``start_server`` and ``start_client``. Flower has deprecated them, but
they are its fastest networked mode: nothing polls and nothing is written to disk.

Prints one JSON line. ``seconds_per_round`` is the median time between consecutive
global models, leaving out start-up and the first round. ``server_peak_rss_mb`` is
the sampled peak over the server's process tree, in units of 10**6 bytes. If the
final model is not the right weighted average, it prints no result and exits 1.

Large models spend much of a round faulting in freshly allocated buffers. With glibc,
these variables let Flower reuse them, which can halve the time. Compare like with like:

    MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=17000000000 MALLOC_ARENA_MAX=1
"""

from __future__ import annotations

import argparse
import contextlib
import json
import multiprocessing
import os
import signal
import socket
import statistics
import sys
import threading
import time
from dataclasses import dataclass
from importlib.metadata import version
from itertools import pairwise
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

# Flower reads these on import, and its telemetry is on unless switched off.
os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
os.environ["FLWR_DISABLE_UPDATE_CHECK"] = "1"
os.environ["FLWR_LOG_LEVEL"] = "ERROR"

import psutil
from flwr.client import NumPyClient, start_client
from flwr.common import (
    NDArrays,
    Parameters,
    Scalar,
    ndarrays_to_parameters,
    parameters_to_ndarrays,
)
from flwr.server import Server, ServerConfig, SimpleClientManager, start_server
from flwr.server.strategy import FedAvg

from benchmarks import workloads

HOST = "127.0.0.1"
SAMPLE_SECONDS = 0.02
SAMPLES_PER_TREE_SCAN = 25
MIN_FREE_BYTES = 10**9


@dataclass(frozen=True)
class Job:
    """What the server and the clients need to agree on."""

    workload: str
    clients: int
    rounds: int
    port: int

    @property
    def address(self) -> str:
        return f"{HOST}:{self.port}"


class TimedFedAvg(FedAvg):
    """Stock FedAvg over all clients, noting when each global model is ready."""

    def __init__(self, job: Job) -> None:
        super().__init__(
            fraction_evaluate=0.0,
            min_fit_clients=job.clients,
            min_available_clients=job.clients,
            min_evaluate_clients=0,
            accept_failures=False,
            initial_parameters=ndarrays_to_parameters(list(workloads.initial_layers(job.workload))),
        )
        self.finished_at: list[float] = []

    def evaluate(self, server_round: int, parameters: Parameters) -> None:
        # Overridden rather than passed as evaluate_fn, which would decode the model.
        if server_round > 0:
            self.finished_at.append(time.perf_counter())


class OffsetClient(NumPyClient):
    """Returns the global model plus a constant."""

    def __init__(self, index: int) -> None:
        self.index = index

    def fit(
        self, parameters: NDArrays, config: dict[str, Scalar]
    ) -> tuple[NDArrays, int, dict[str, Scalar]]:
        for layer in parameters:
            layer += workloads.client_offset(self.index)
        return parameters, workloads.client_weight(self.index), {}


def run_server(job: Job, parent: Connection) -> None:
    """Run all rounds, then send the parent the timings and the final model's error."""
    strategy = TimedFedAvg(job)
    server = Server(client_manager=SimpleClientManager(), strategy=strategy)
    start_server(
        server_address=job.address, server=server, config=ServerConfig(num_rounds=job.rounds)
    )
    parent.send(strategy.finished_at)
    parent.recv()  # The parent has stopped sampling, so the check's memory is not counted.
    final = parameters_to_ndarrays(server.parameters)
    parent.send(workloads.max_error(job.workload, final, job.clients, job.rounds))


def run_clients(job: Job, indices: range) -> None:
    """Run one thread, with its own connection, for each client in ``indices``."""
    while True:
        try:
            socket.create_connection((HOST, job.port)).close()
            break
        except ConnectionRefusedError:
            time.sleep(0.1)

    def connect(index: int) -> None:
        client = OffsetClient(index).to_client()
        start_client(server_address=job.address, client=client, insecure=True, max_retries=1)

    def fail(failure: threading.ExceptHookArgs) -> None:
        threading.__excepthook__(failure)
        os._exit(1)  # Otherwise the server would wait for this client for ever.

    threading.excepthook = fail
    threads = [threading.Thread(target=connect, args=(index,)) for index in indices]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def watch(pipe: Connection, processes: list[BaseProcess], timeout: float) -> int:
    """Return the peak RSS in bytes of ``processes[0]``'s tree until ``pipe`` is readable."""
    root = psutil.Process(processes[0].pid)
    deadline = time.monotonic() + timeout
    peak = 0
    while True:
        if any(process.exitcode for process in processes):
            sys.exit("a Flower process failed")
        if time.monotonic() > deadline:
            sys.exit(f"no result after {timeout:g} s")
        if psutil.virtual_memory().available < MIN_FREE_BYTES:
            sys.exit(f"the machine is out of memory; the server had reached {peak / 1e6:.0f} MB")
        tree = [root, *root.children(recursive=True)]
        for _ in range(SAMPLES_PER_TREE_SCAN):
            with contextlib.suppress(psutil.NoSuchProcess):
                peak = max(peak, sum(member.memory_info().rss for member in tree))
            if pipe.poll(SAMPLE_SECONDS):
                return peak


def measure(job: Job, client_processes: int, timeout: float) -> dict[str, object]:
    """Run the job and return its figures, leaving no process behind."""
    context = multiprocessing.get_context("spawn")  # gRPC does not survive a fork.
    pipe, server_end = context.Pipe()
    processes: list[BaseProcess] = [context.Process(target=run_server, args=(job, server_end))]
    for first in range(client_processes):
        share = range(first, job.clients, client_processes)
        processes.append(context.Process(target=run_clients, args=(job, share)))
    try:
        for process in processes:
            process.start()
        server_end.close()
        peak = watch(pipe, processes, timeout)
        finished_at: list[float] = pipe.recv()
        pipe.send(None)
        error: float = pipe.recv()
    except EOFError:
        sys.exit("the Flower server ended without a result")
    finally:
        started = [process for process in processes if process.pid is not None]
        for process in started:
            process.kill()
        for process in started:
            process.join()

    if not error <= workloads.TOLERANCE:
        sys.exit(f"wrong aggregate: off by {error:g}")
    seconds = [end - start for start, end in pairwise(finished_at)]
    return {
        "seconds_per_round": round(statistics.median(seconds), 4),
        "server_peak_rss_mb": round(peak / 1e6, 1),
        "min_seconds": round(min(seconds), 4),
        "max_seconds": round(max(seconds), 4),
        "max_error": error,
        "workload": job.workload,
        "clients": job.clients,
        "client_processes": client_processes,
        "rounds_timed": len(seconds),
        "flwr": version("flwr"),
    }


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return int(probe.getsockname()[1])


def main() -> None:
    parser = argparse.ArgumentParser(description="Time FedAvg rounds on Flower, over loopback.")
    parser.add_argument("--workload", choices=workloads.WORKLOADS, default="tiny")
    parser.add_argument("--clients", type=int, help="default: the workload's usual number")
    parser.add_argument("--rounds", type=int, default=10, help="including the untimed first")
    parser.add_argument(
        "--client-processes",
        type=int,
        default=10,
        help="spread the clients, as threads, over at most this many processes (default: 10)",
    )
    parser.add_argument("--timeout", type=float, default=900, help="seconds for the whole run")
    args = parser.parse_args()
    clients = workloads.DEFAULT_CLIENTS[args.workload] if args.clients is None else args.clients
    if clients < 1 or args.client_processes < 1 or args.rounds < 2:
        parser.error("need at least 1 client, 1 client process and 2 rounds")

    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))  # So that clean-up runs.
    job = Job(args.workload, clients, args.rounds, free_port())
    print(json.dumps(measure(job, min(clients, args.client_processes), args.timeout)))


if __name__ == "__main__":
    main()
