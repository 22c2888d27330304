"""Runs a copy of a script for each leaf, and leaves none of them behind."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from io import TextIOWrapper
from pathlib import Path
from typing import IO, TextIO

from fedgrove import InvalidInput
from fedgrove_local.folder import write_private
from fedgrove_local.simulation import Trial
from fedgrove_local.spawning import signal_when_orphaned

_GRACE_S = 5
_PRINTING = threading.Lock()


def run(trial: Trial, command: Sequence[str], arguments: Sequence[str]) -> str | None:
    """Return once every copy has ended, with the reason if they were cut short."""
    copies: list[_Copy] = []
    width = len(trial.leaves[-1].name)
    with ExitStack() as resources:
        resources.enter_context(_exiting_on_sigterm())
        folder = Path(resources.enter_context(tempfile.TemporaryDirectory(prefix="fedgrove")))
        resources.callback(_stop, copies)
        for index, leaf in enumerate(trial.leaves):
            write_private(credentials := folder / f"{leaf.name}.json", leaf.model_dump_json())
            own = [argument.replace("{index}", str(index)) for argument in arguments]
            env = _environment(credentials, index, len(trial.leaves))
            copies.append(_Copy([*command, *own], env, f"{leaf.name:{width}} | "))
        # Threads start last, because a process must not fork while it has them.
        for copy in copies:
            copy.relay()
        return _watch(trial, copies)


def _environment(credentials: Path, index: int, count: int) -> dict[str, str]:
    # Left alone, each copy's NumPy and PyTorch would start a thread for every core.
    defaults = {"OMP_NUM_THREADS": str(max((os.cpu_count() or 1) // count, 1))}
    inherited = {name: value for name, value in os.environ.items() if name != "FEDGROVE_API_KEY"}
    return {
        **defaults,
        **inherited,
        "PYTHONUNBUFFERED": "1",
        "FEDGROVE_CREDENTIALS": str(credentials),
        "FEDGROVE_LEAF_INDEX": str(index),
        "FEDGROVE_LEAF_COUNT": str(count),
    }


class _Copy:
    def __init__(self, command: Sequence[str], env: Mapping[str, str], prefix: str) -> None:
        self.process = subprocess.Popen(
            command,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            # A session of its own lets its data loaders be stopped with it.
            start_new_session=True,
            preexec_fn=signal_when_orphaned(signal.SIGKILL),
        )
        self._prefix = prefix
        self.relays: list[threading.Thread] = []

    def relay(self) -> None:
        for streams in ((self.process.stdout, sys.stdout), (self.process.stderr, sys.stderr)):
            self.relays.append(threading.Thread(target=self._pass_on, args=streams, daemon=True))
            self.relays[-1].start()

    def signal_group(self, sent: signal.Signals) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, sent)

    def _pass_on(self, source: IO[bytes], target: TextIO) -> None:
        with TextIOWrapper(source, errors="backslashreplace") as lines:
            for line in lines:
                # Reading goes on when nobody listens, or the copy would block on a full pipe.
                with _PRINTING, suppress(BrokenPipeError):
                    print(self._prefix + line.removesuffix("\n"), file=target, flush=True)


def _watch(trial: Trial, copies: Sequence[_Copy]) -> str | None:
    while True:
        statuses = [copy.process.poll() for copy in copies]
        for leaf, status in zip(trial.leaves, statuses, strict=True):
            if status:
                how = f"status {status}" if status > 0 else f"the signal {-status}"
                return f"{leaf.name} ended with {how}, so all leaves were stopped."
        running = [index for index, status in enumerate(statuses) if status is None]
        if not running:
            return None
        try:
            trial.check_not_starved(running)
        except InvalidInput as starved:
            return str(starved)
        time.sleep(0.1)


def _stop(copies: Sequence[_Copy]) -> None:
    for copy in copies:
        copy.signal_group(signal.SIGTERM)
    deadline = time.monotonic() + _GRACE_S
    for copy in copies:
        with suppress(subprocess.TimeoutExpired):
            copy.process.wait(deadline - time.monotonic())
        copy.signal_group(signal.SIGKILL)
        copy.process.wait()
    for copy in copies:
        for relay in copy.relays:
            relay.join(_GRACE_S)


@contextmanager
def _exiting_on_sigterm() -> Iterator[None]:
    """Clear up on a `kill`, or when the terminal closes, as on Ctrl-C."""
    before = {
        sent: signal.signal(sent, signal.default_int_handler)
        for sent in (signal.SIGTERM, signal.SIGHUP)
        if signal.getsignal(sent) is not signal.SIG_IGN  # As under nohup.
    }
    try:
        yield
    finally:
        for sent, handler in before.items():
            signal.signal(sent, handler)
