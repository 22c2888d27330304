"""Runs the same rounds on Fedgrove and on Flower, one after the other, and compares them."""

import argparse
import json
import os
import subprocess
from pathlib import Path

from tabulate import tabulate

from benchmarks.fedgrove_round import Job, measure
from fedgrove_local.background import background_stack

ROOT = Path(__file__).parents[1]
#: With these, glibc lets Flower use its buffers again. Fedgrove runs without them.
TUNED_MALLOC = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": "17000000000",
    "MALLOC_ARENA_MAX": "1",
}
JOBS = {
    "tiny": Job("tiny", 10, 200),
    "crowd": Job("crowd", 100, 12),
    "resnet18": Job("resnet18", 8, 12),
    "bert": Job("bert", 2, 7),
}


def flower(job, env):
    """Return Flower's seconds per round and its server's peak MB."""
    command = [ROOT / ".venv-flower/bin/python", "-m", "benchmarks.flower_round"]
    command += [f"--workload={job.workload}", f"--clients={job.leaves}", f"--rounds={job.rounds}"]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | env, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"Flower failed on {job.workload}: {done.stderr.strip()[-300:]}")
    figures = json.loads(done.stdout)
    return figures["seconds_per_round"], figures["server_peak_rss_mb"]


def compare(job):
    with background_stack() as stack:
        ours = measure(stack, job)
    cpu = ", ".join(f"{name} {1000 * used:.0f}" for name, used in ours.cpu_s.items())
    print(f"  Fedgrove's processor ms a round: {cpu}", flush=True)
    row = {"workload": f"{job.workload}, {job.leaves} leaves", "Fedgrove s": f"{ours.round_s:.3f}"}
    # As where the services are on different machines.
    with background_stack(env={"FEDGROVE_HANDOVER_BYTES": "0"}) as stack:
        row["with no handover s"] = f"{measure(stack, job).round_s:.3f}"
    peaks = []
    for name, env in (("Flower", {}), ("tuned Flower", TUNED_MALLOC)):
        seconds, peak_mb = flower(job, env)
        row[f"{name} s (ratio)"] = f"{seconds:.3f} ({seconds / ours.round_s:.2f}x)"
        peaks.append(peak_mb)
    footprint = ours.footprint
    return row | {
        "largest service MB": round(footprint.service_mb),
        "whole stack MB": round(footprint.stack_mb),
        "Flower's server MB": round(min(peaks)),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", choices=JOBS, action="append", help="default: all")
    rows = []
    for name in parser.parse_args().workload or JOBS:
        print(f"Timing {name}...", flush=True)
        rows.append(compare(JOBS[name]))
    print("\nMedian seconds a round. A ratio above 1 is in Fedgrove's favour.\n")
    print(tabulate(rows, headers="keys", tablefmt="github", disable_numparse=True))


if __name__ == "__main__":
    main()
