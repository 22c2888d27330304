"""Every service and every way in, beside `average` through `exchange`; and start-up times."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tabulate import tabulate

from benchmarks.fedgrove_round import Job, measure
from fedgrove_local.background import background_stack

JOBS = [
    *(Job("resnet18", 8, 8, service) for service in ("average", "median", "trimmed-mean")),
    *(Job("resnet18", 8, 8, service) for service in ("maml", "sgd", "adam", "per-field")),
    Job("resnet18", 8, 6, way="files"),
    Job("resnet18", 8, 3, way="branchkey"),
    *(Job("tiny", 10, 50, way=way) for way in ("exchange", "files", "branchkey")),
    *(Job("confetti", 4, 6, service) for service in ("average", "per-field")),
]
COMMANDS = {
    "import fedgrove": [sys.executable, "-c", "import fedgrove"],
    "from fedgrove import Client": [sys.executable, "-c", "from fedgrove import Client"],
    "fedgrove --help": [Path(sys.executable).with_name("fedgrove"), "--help"],
    "fedgrove branch list": [Path(sys.executable).with_name("fedgrove"), "branch", "list"],
}


def least_s(command):
    seconds = []
    for _ in range(5):
        began = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        seconds.append(time.perf_counter() - began)
    return min(seconds)


def main():
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        with background_stack(Path(folder)):
            pass
        began = time.perf_counter()
        with background_stack(Path(folder)) as stack:
            print(f"a warm `fedgrove up`: {time.perf_counter() - began:.1f} s")
            COMMANDS["fedgrove branch list"].append(f"--data-dir={folder}")
            for label, command in COMMANDS.items():
                print(f"{label}: {least_s(command):.2f} s", flush=True)
            for job in JOBS:
                figures = measure(stack, job)
                peak_mb = round(figures.footprint.service_mb)
                rows.append([job.workload, job.service, job.way, f"{figures.round_s:.3f}", peak_mb])
    headers = ["workload", "service", "way", "s a round", "largest service so far, MB"]
    print(tabulate(rows, headers, tablefmt="github", disable_numparse=True))


if __name__ == "__main__":
    main()
