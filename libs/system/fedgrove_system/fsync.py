"""A file's name is part of its folder, so flushing the file does not save it from a power cut."""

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
