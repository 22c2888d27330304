"""Calls fsync on a folder. Without that, a power cut can lose a file that was itself flushed."""

import os
from pathlib import Path


def flush_folder(path: str | Path) -> None:
    if os.name != "posix":  # Windows cannot open a folder.
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
