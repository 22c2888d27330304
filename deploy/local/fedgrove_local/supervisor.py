"""Starts the parts, restarts those that die, and stops them all."""

import asyncio
import contextlib
import logging
import os
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import psutil

from fedgrove_local.errors import StackError
from fedgrove_local.processes import Process
from fedgrove_local.spawning import Part, Probe

logger = logging.getLogger(__name__)

_START_S, _STOP_S = 120, 25
#: With the pauses between them, these give what a killed stack left some seconds to go.
_FAILED_STARTS = 6


@dataclass
class _Kept:
    part: Part
    prepare: Callable[[], None]
    task: asyncio.Task[None] | None = None
    child: asyncio.subprocess.Process | None = None
    deaths: int = 0


class Supervisor:
    def __init__(self, logs: Path, on_change: Callable[[], None]) -> None:
        self._logs, self._on_change = logs, on_change
        self._kept: list[_Kept] = []
        self.processes: dict[str, Process] = {}

    async def run(self, part: Part) -> None:
        """Run a part that does one job and exits."""
        child = await self._spawn(part)
        try:
            if await child.wait():
                raise self._failure(part)
        finally:
            await self._end(part, child)

    async def keep(
        self, part: Part, ready: Probe, prepare: Callable[[], None] = lambda: None
    ) -> None:
        """Return once the part serves. From then on it is restarted whenever it dies.

        `prepare` is called before each start.
        """
        kept = _Kept(part, prepare)
        self._kept.append(kept)
        kept.task = asyncio.create_task(self._keep(kept))
        deadline = time.monotonic() + _START_S
        while not await ready():
            if kept.deaths >= _FAILED_STARTS or time.monotonic() > deadline:
                raise self._failure(part)
            await asyncio.sleep(0.05)

    async def stop(self, chosen: Callable[[Part], bool] = lambda _: True) -> None:
        stopping = [kept for kept in self._kept if chosen(kept.part)]
        self._kept = [kept for kept in self._kept if kept not in stopping]
        for kept in stopping:
            if kept.task:
                kept.task.cancel()
        await asyncio.gather(*(self._end(kept.part, kept.child) for kept in stopping if kept.child))

    async def _keep(self, kept: _Kept) -> None:
        pause_s = 0.0
        while True:
            began = time.monotonic()
            try:
                kept.prepare()
                kept.child = await self._spawn(kept.part)
                cause = f"status {await kept.child.wait()}"
                await self._end(kept.part, kept.child)
            except OSError as error:
                cause = str(error)
            kept.deaths += 1
            logger.warning("%s stopped (%s), and is started again", kept.part.label, cause)
            pause_s = min(2 * pause_s + 0.1, 1) if time.monotonic() - began < 10 else 0
            await asyncio.sleep(pause_s)

    async def _spawn(self, part: Part) -> asyncio.subprocess.Process:
        child = await part.spawn(self._logs)
        with contextlib.suppress(psutil.NoSuchProcess):
            self.processes[part.label] = Process.of(child.pid, part.names)
        with contextlib.suppress(OSError):  # A full disk must not stop a restart.
            self._on_change()
        return child

    async def _end(self, part: Part, child: asyncio.subprocess.Process) -> None:
        with contextlib.suppress(ProcessLookupError, TimeoutError):
            # Not `send_signal`, which may reap the child behind asyncio's back.
            for sent in (part.stop_signal, signal.SIGCONT) if child.returncode is None else ():
                os.kill(child.pid, sent)
            await asyncio.wait_for(child.wait(), _STOP_S)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)
        await child.wait()

    def _failure(self, part: Part) -> StackError:
        log = self._logs / f"{part.label}.log"
        last_words = log.read_text(errors="replace").strip().rpartition("\n")[2][:300]
        return StackError(f"{part.label} did not start ({last_words}); its log is {log}.")
