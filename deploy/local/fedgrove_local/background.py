"""Runs `fedgrove up` behind another program, such as the demo, a test or a benchmark."""

import os
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from fedgrove_local.errors import StackError
from fedgrove_local.folder import DataFolder, Running
from fedgrove_local.stack import FEDGROVE
from fedgrove_schema.operator_api import OperatorAccess


@dataclass(frozen=True)
class LocalStack:
    folder: DataFolder

    @property
    def access(self) -> OperatorAccess:
        return self.folder.operator_access()

    @property
    def running(self) -> Running:
        if running := self.folder.running():
            return running
        raise StackError(f"The stack in {self.folder.path} has stopped.")

    def pids(self, name: str) -> list[int]:
        return [part.pid for part in self.running.parts if name in part.names and part.alive()]


@contextmanager
def background_stack(
    data_dir: Path | None = None,
    arguments: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
) -> Iterator[LocalStack]:
    """Yield a stack that serves on a free port. Without a `data_dir` it leaves nothing behind."""
    with ExitStack() as resources:
        if data_dir is None:
            data_dir = Path(resources.enter_context(tempfile.TemporaryDirectory(prefix="fedgrove")))
        folder = DataFolder(data_dir)
        usual = [f"--data-dir={folder.path}", "--port=0", "--unlisted", f"--parent={os.getpid()}"]
        supervisor = subprocess.Popen(
            [*FEDGROVE, "up", *usual, *arguments],
            env={**os.environ, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
        )
        resources.callback(supervisor.wait)
        resources.callback(supervisor.terminate)
        # The supervisor exits if a process fails to start.
        while not _serves(folder, supervisor.pid):
            if supervisor.poll() is not None:
                raise StackError("The stack did not start, for the reason given above.")
            time.sleep(0.05)
        yield LocalStack(folder)


def _serves(folder: DataFolder, pid: int) -> bool:
    running = folder.running()
    return bool(running and running.ready and running.supervisor.pid == pid)
