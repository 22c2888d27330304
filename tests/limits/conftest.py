"""Further APIs on the shared stack: one with small limits, and one with the defaults."""

import re
import socket
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest

from tests.support.federation import Leaf
from tests.support.replica import Replica

SMALL = {
    "MAX_UPLOAD_BYTES": 2_000_000,
    "MAX_INFLATED_BYTES": 3_000_000,
    "MAX_FIELDS": 20,
    "MAX_NAME_BYTES": 40,
    "MAX_HEADER_BYTES": 2000,
    "MAX_JSON_BYTES": 100_000,
    "MAX_JSON_VALUES": 1000,
    "MAX_JSON_DEPTH": 10,
    "MAX_BRANCH_BYTES": 5_000_000,
    "MAX_LEAF_REQUESTS_PER_S": 10,
    "MAX_LEAF_REQUESTS": 4,
    "MAX_LEAF_UPLOADS": 2,
    "MAX_LEAF_SOCKETS": 2,
}


class Server(Replica):
    def __init__(self, stack, **limits):
        super().__init__(stack, **{f"FEDGROVE_{k}": str(v) for k, v in limits.items()})
        self.ready()

    def leaf(self, branch, index=0):
        return Leaf(branch.leaves[index].credentials | {"url": self.url})

    def connect(self):
        url = urlsplit(self.url)
        return socket.create_connection((url.hostname, url.port), timeout=60)

    @contextmanager
    def costing_at_most(self, megabytes, cpu_s):
        """Processor time, unlike the clock's, does not depend on what else the machine runs."""
        (pid,) = self.pids
        Path(f"/proc/{pid}/clear_refs").write_text("5")  # Resets the peak.
        before = _use(pid)
        yield
        after = _use(pid)
        assert after[0] - before[0] < megabytes
        assert after[1] - before[1] < cpu_s


def _use(pid):
    peak_kb = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]
    return int(peak_kb) / 1000, sum(psutil.Process(pid).cpu_times()[:2])


@pytest.fixture(scope="package")
def small(stack):
    with closing(Server(stack, **SMALL)) as server:
        yield server


@pytest.fixture(scope="package")
def usual(stack):
    with closing(Server(stack)) as server:
        yield server


@pytest.fixture(scope="module")
def impatient(stack):
    with closing(Server(stack, STALLED_UPLOAD_S=1)) as server:
        yield server
