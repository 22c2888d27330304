"""Starts the stack's processes, restarts those that die, and stops them all."""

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
from fedgrove_local.spawning import Probe, ProcessSpec

logger = logging.getLogger(__name__)

_START_S, _STOP_S = 120, 25
#: This many attempts give a killed stack's processes a few seconds to release their ports.
_FAILED_STARTS = 6


@dataclass
class _Supervised:
    spec: ProcessSpec
    prepare: Callable[[], None]
    task: asyncio.Task[None] | None = None
    child: asyncio.subprocess.Process | None = None
    deaths: int = 0


class Supervisor:
    def __init__(self, logs: Path, on_change: Callable[[], None]) -> None:
        self._logs, self._on_change = logs, on_change
        self._supervised: list[_Supervised] = []
        self.processes: dict[str, Process] = {}

    async def run(self, spec: ProcessSpec) -> None:
        """Run a process that does one job and exits."""
        child = await self._spawn(spec)
        try:
            if await child.wait():
                raise self._failure(spec)
        finally:
            await self._end(spec, child)

    async def keep(
        self, spec: ProcessSpec, ready: Probe, prepare: Callable[[], None] = lambda: None
    ) -> None:
        """Start a process, and return once it is ready. It is restarted whenever it dies.

        `prepare` is called before each start.
        """
        supervised = _Supervised(spec, prepare)
        self._supervised.append(supervised)
        supervised.task = asyncio.create_task(self._keep(supervised))
        deadline = time.monotonic() + _START_S
        while not await ready():
            if supervised.deaths >= _FAILED_STARTS or time.monotonic() > deadline:
                raise self._failure(spec)
            await asyncio.sleep(0.05)

    async def stop(self, chosen: Callable[[ProcessSpec], bool] = lambda _: True) -> None:
        stopping = [supervised for supervised in self._supervised if chosen(supervised.spec)]
        self._supervised = [
            supervised for supervised in self._supervised if supervised not in stopping
        ]
        for supervised in stopping:
            if supervised.task:
                supervised.task.cancel()
        await asyncio.gather(
            *(
                self._end(supervised.spec, supervised.child)
                for supervised in stopping
                if supervised.child
            )
        )

    async def _keep(self, supervised: _Supervised) -> None:
        pause_s = 0.0
        while True:
            began = time.monotonic()
            try:
                supervised.prepare()
                supervised.child = await self._spawn(supervised.spec)
                cause = f"status {await supervised.child.wait()}"
                await self._end(supervised.spec, supervised.child)
            except OSError as error:
                cause = str(error)
            supervised.deaths += 1
            logger.warning("%s stopped (%s), and is started again", supervised.spec.label, cause)
            pause_s = min(2 * pause_s + 0.1, 1) if time.monotonic() - began < 10 else 0
            await asyncio.sleep(pause_s)

    async def _spawn(self, spec: ProcessSpec) -> asyncio.subprocess.Process:
        child = await spec.spawn(self._logs)
        with contextlib.suppress(psutil.NoSuchProcess):
            self.processes[spec.label] = Process.of(child.pid, spec.names)
        with contextlib.suppress(OSError):  # A full disk must not stop a restart.
            self._on_change()
        return child

    async def _end(self, spec: ProcessSpec, child: asyncio.subprocess.Process) -> None:
        with contextlib.suppress(ProcessLookupError, TimeoutError):
            # `send_signal` is avoided, because it may reap the child without asyncio knowing.
            for sent in (spec.stop_signal, signal.SIGCONT) if child.returncode is None else ():
                os.kill(child.pid, sent)
            await asyncio.wait_for(child.wait(), _STOP_S)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)
        await child.wait()

    def _failure(self, spec: ProcessSpec) -> StackError:
        log = self._logs / f"{spec.label}.log"
        last_words = log.read_text(errors="replace").strip().rpartition("\n")[2][:300]
        return StackError(f"{spec.label} did not start ({last_words}); its log is {log}.")
