"""Frees the disk and the memory that MinIO, on a single drive, holds on to."""

import os
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path

_PAUSE_S = 0.2


def keep_tidy(data: Path) -> None:
    """Runs for as long as the process does."""
    cache = _PageCache(data)
    while True:
        time.sleep(_PAUSE_S)
        with suppress(OSError):
            _empty_trash(data)
        with suppress(OSError):
            cache.drop_new_objects()


def _empty_trash(data: Path) -> None:
    """MinIO keeps what is deleted for five minutes, in which large models can fill a disk.

    Its own setting for that takes effect only once the first five have passed.
    """
    for item in (data / ".minio.sys" / "tmp" / ".trash").iterdir():
        shutil.rmtree(item) if item.is_dir() else item.unlink()


class _PageCache:
    """MinIO writes past the page cache, except on a single drive.

    There each large result would take fresh memory, which in a virtual machine can cost ten times
    as much to write to. Its readers have the copy that was handed over.
    """

    def __init__(self, data: Path) -> None:
        self._data, self._looked_at = data, 0
        self._known: set[str] = set()

    def drop_new_objects(self) -> None:
        # This folder changes when an object in parts is begun or finished.
        changed_at = (self._data / ".minio.sys" / "multipart").stat().st_mtime_ns
        if changed_at == self._looked_at:
            return
        self._looked_at = changed_at
        buckets = self._data.glob("[!.]*")
        objects = {entry.path for bucket in buckets for entry in os.scandir(bucket)}
        new, self._known = objects - self._known, objects
        for folder in new:
            with suppress(OSError):
                parts = list(Path(folder).glob("*/part.*"))
                for part in parts if len(parts) > 1 else ():
                    _drop_pages(part)


def _drop_pages(path: Path) -> None:
    if sys.platform == "linux":
        with path.open("rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
