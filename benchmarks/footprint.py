"""Watches a stack's memory and processor time."""

import contextlib
import itertools
import threading
from collections import Counter

import psutil

SERVERS = ("postgres", "rabbitmq", "minio")
_SAMPLE_S = 0.25


class Footprint:
    """Peaks, in MB. The whole stack's counts a page that processes share once (PSS)."""

    def __init__(self, stack):
        running = stack.running
        self._supervisor = psutil.Process(running.supervisor.pid)
        self._parts = {
            part.pid: part.names[0] for part in running.parts if part.names and part.alive()
        }
        self._stopped = threading.Event()
        self._sampler = threading.Thread(target=self._watch)
        self.stack_mb = self._private_mb = 0.0
        self.part_mb = Counter()

    def __enter__(self):
        self._sampler.start()
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self._sampler.join()
        self._finish()

    @property
    def service_mb(self):
        return max(mb for name, mb in self.part_mb.items() if name not in SERVERS)

    def cpu_s(self):
        """Return the processor time that each part has used so far."""
        used = Counter(supervisor=sum(self._supervisor.cpu_times()[:2]))
        for pid, name in self._parts.items():
            root = psutil.Process(pid)
            for process in (root, *root.children(recursive=True)):
                with contextlib.suppress(psutil.NoSuchProcess):
                    used[name] += sum(process.cpu_times()[:4])
        return used

    def _watch(self):
        """Sample private memory, which is cheap to read. Reading PSS would slow the rounds."""
        for turn in itertools.count():
            if turn % 8 == 0:
                processes = self._processes()
            self._private_mb = max(self._private_mb, _total_mb(processes, _private))
            if self._stopped.wait(_SAMPLE_S):
                return

    def _processes(self):
        return [self._supervisor, *self._supervisor.children(recursive=True)]

    def _finish(self):
        processes = self._processes()
        private_mb = _total_mb(processes, _private)
        self.stack_mb = _total_mb(processes, _pss) + max(self._private_mb - private_mb, 0)
        for process in processes:
            if name := self._parts.get(process.pid):
                self.part_mb[name] = max(self.part_mb[name], _peak_rss(process) / 1e6)


def _total_mb(processes, measure):
    total = 0
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            total += measure(process)
    return total / 1e6


def _private(process):
    memory = process.memory_info()
    return memory.rss - getattr(memory, "shared", 0)


def _pss(process):
    memory = process.memory_full_info()
    return getattr(memory, "pss", memory.rss)


def _peak_rss(process):
    """Linux keeps the true peak, which no sampling can miss."""
    if not psutil.LINUX:
        return process.memory_info().rss
    with open(f"/proc/{process.pid}/status") as status:  # noqa: PTH123
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))
