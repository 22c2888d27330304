"""Keeps the processes' logs from filling the disk."""

import asyncio
import contextlib
import os
import shutil
from pathlib import Path

LARGEST_BYTES = 16 * 1024**2


async def keep_bounded(folder: Path) -> None:
    """Run until cancelled."""
    while True:
        await asyncio.to_thread(_rotate, folder)
        await asyncio.sleep(5)


def _rotate(folder: Path) -> None:
    for log in folder.glob("*.log"):
        with contextlib.suppress(OSError):  # A full disk must not stop the stack.
            if log.stat().st_size > LARGEST_BYTES:
                # The log is copied and truncated, because its process keeps it open for appending.
                shutil.copyfile(log, log.with_suffix(".log.old"))
                os.truncate(log, 0)
