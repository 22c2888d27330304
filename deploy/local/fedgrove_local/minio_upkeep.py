"""Frees the disk space and page cache that MinIO holds on to when it has a single drive."""

import os
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_PAUSE_S, _BUSY_PAUSE_S = 0.2, 0.04


def keep_tidy(data: Path) -> None:
    """Tidy up for as long as the process runs."""
    cache = _PageCache(data)
    while True:
        time.sleep(_BUSY_PAUSE_S if cache.is_busy else _PAUSE_S)
        with suppress(OSError):
            _empty_trash(data)
        with suppress(OSError):
            cache.drop_new_parts()


def _empty_trash(data: Path) -> None:
    """MinIO keeps what is deleted for five minutes, in which large models can fill a disk.

    MinIO's own setting for that interval takes effect only after the first five minutes.
    """
    for item in (data / ".minio.sys" / "tmp" / ".trash").iterdir():
        shutil.rmtree(item) if item.is_dir() else item.unlink()


class _PageCache:
    """Evicts large objects from the page cache, which MinIO bypasses only with several drives.

    Otherwise each large result takes fresh memory, which in a virtual machine can be ten times as
    slow to write. Readers use the local cache's copy, so they lose nothing.
    """

    def __init__(self, data: Path) -> None:
        self._data, self._staging = data, data / ".minio.sys" / "multipart"
        self._changed_at, self._busy_until = 0, 0.0
        self._staged: set[Path] = set()
        self._objects: set[str] = set()

    @property
    def is_busy(self) -> bool:
        return time.monotonic() < self._busy_until

    def drop_new_parts(self) -> None:
        staged = set(self._staging.glob("*/*/*/part.*[0-9]"))
        new, self._staged = [*staged - self._staged], staged
        # An object's last parts leave the staging folder before a scan can see them there.
        if (changed_at := self._staging.stat().st_mtime_ns) != self._changed_at:
            self._changed_at = changed_at
            new += self._parts_of_new_objects()
        if new:
            self._busy_until = time.monotonic() + 2
        for part in new:
            _drop_pages(part)

    def _parts_of_new_objects(self) -> Iterator[Path]:
        objects = {item.path for bucket in self._data.glob("[!.]*") for item in os.scandir(bucket)}
        new, self._objects = objects - self._objects, objects
        for folder in new:
            with suppress(OSError):
                if len(parts := list(Path(folder).glob("*/part.*"))) > 1:
                    yield from parts


def _drop_pages(path: Path) -> None:
    if sys.platform == "linux":
        with suppress(OSError), path.open("rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
