"""What traces and metrics cost a round. Two stacks, one of which exports, take turns.

    python -m benchmarks.tracing

A round has the same spans whatever the model's size, so the tiny model shows their cost in
milliseconds, which resnet18's own noise would hide.
"""

import argparse
import contextlib
import statistics
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tabulate import tabulate

from benchmarks.fedgrove_round import Job, measure
from benchmarks.workloads import DEFAULT_CLIENTS
from fedgrove_local.background import background_stack

_ROUNDS = {"resnet18": 7, "tiny": 150}


@contextlib.contextmanager
def _collector():
    """Yield its URL, and the list of paths that have been posted to."""
    posted = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            posted.append(self.path)
            self.send_response_only(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", posted
        finally:
            server.shutdown()


def _compare(stacks, workload, turns):
    job = Job(workload, DEFAULT_CLIENTS["resnet18"], _ROUNDS[workload])
    seconds, cpu_s = ([], []), ([], [])
    for turn in range(turns):
        for side in (turn % 2, 1 - turn % 2):  # Neither always goes first.
            figures = measure(stacks[side], job)
            seconds[side].extend(figures.seconds)
            cpu_s[side].append(sum(s for part, s in figures.cpu_s.items() if part != "leaves"))
    for name, pair in (("round", seconds), ("server's processor time", cpu_s)):
        off, on = (1000 * statistics.median(each) for each in pair)
        yield workload, name, f"{off:.1f}", f"{on:.1f}", f"{on - off:+.1f}", f"{on / off - 1:+.1%}"


def main():
    parser = argparse.ArgumentParser(description="Measure the cost of traces and metrics.")
    parser.add_argument("--turns", type=int, default=2, help="for each stack and workload")
    turns = parser.parse_args().turns
    with (
        _collector() as (url, posted),
        background_stack(env={"OTEL_SDK_DISABLED": "true"}) as plain,
        background_stack(env={"OTEL_EXPORTER_OTLP_ENDPOINT": url}) as traced,
    ):
        rows = [row for name in _ROUNDS for row in _compare((plain, traced), name, turns)]
    if set(posted) != {"/v1/traces", "/v1/metrics"}:
        raise AssertionError("the stack that should have exported did not")
    headers = ("8 leaves", "median", "off, ms", "on, ms", "cost, ms", "cost")
    print(tabulate(rows, headers, disable_numparse=True))


if __name__ == "__main__":
    main()
