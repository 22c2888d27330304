"""Recognises a stack's processes from another process, and ends those that it left behind."""

import asyncio
import contextlib
import os
import signal
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Self

import psutil
from pydantic import Field

from fedgrove_local.errors import StackError
from fedgrove_schema.model import Model


def _boot() -> str:
    file = Path("/proc/sys/kernel/random/boot_id")
    return file.read_text().strip() if file.exists() else ""


class Process(Model):
    """A process id, with the start time and boot id that tell it from a later reuse of that id."""

    names: tuple[str, ...]
    pid: int
    started_after_boot_s: float
    boot: str = Field(default_factory=_boot)

    @classmethod
    def of(cls, pid: int, names: tuple[str, ...] = ()) -> Self:
        started = psutil.Process(pid).create_time() - psutil.boot_time()
        return cls(names=names, pid=pid, started_after_boot_s=started)

    def alive(self) -> bool:
        if self.boot != _boot():
            return False
        try:
            gap_s = Process.of(self.pid).started_after_boot_s - self.started_after_boot_s
            process = psutil.Process(self.pid)
            # A process shows as a zombie while its other threads still hold its ports and locks.
            ended = process.status() == psutil.STATUS_ZOMBIE and process.num_threads() == 1
            return abs(gap_s) < 0.005 and not ended
        except psutil.Error:
            return False


async def end_leftovers(processes: Iterable[Process]) -> None:
    """Stop what a killed supervisor left running on the same data folder."""
    left = list(filter(Process.alive, processes))
    for process in list(left):  # PostgreSQL will not start while a child of the last one lives.
        with contextlib.suppress(psutil.NoSuchProcess):
            for child in psutil.Process(process.pid).children(recursive=True):
                with contextlib.suppress(psutil.NoSuchProcess):
                    left.append(Process.of(child.pid))
    # A killed process keeps its ports until it is scheduled and its disk writes have ended.
    for sent, patience_s in ((signal.SIGINT, 3), (signal.SIGKILL, 120)):
        deadline = time.monotonic() + patience_s
        for process in filter(Process.alive, left):
            with contextlib.suppress(ProcessLookupError):
                os.kill(process.pid, sent)
        while (left := list(filter(Process.alive, left))) and time.monotonic() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(0.05)
    if left:
        raise StackError(
            f"Process {left[0].pid} of the last stack in this folder does not end even when "
            "killed; check the disk, or restart the machine."
        )
