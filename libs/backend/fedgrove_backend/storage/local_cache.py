"""Lets a service on the same machine read an object from the spool that it was stored from.

The store is the truth, and a copy only saves fetching from it. A writer offers a copy as a second
link to its spool, named by the object's id. One reader takes it, by locking it and removing that
name, and checks it as it would the store's bytes. The spool is written again only once the name
and the lock are both gone.
"""

import asyncio
import contextlib
import fcntl
import io
import os
import shutil
import time
import weakref
from collections import defaultdict, deque
from collections.abc import Callable
from pathlib import Path
from uuid import UUID, uuid4

from fedgrove_backend.storage.spool import Spool

#: A round that takes longer is not waiting for the store, and a site's values should not linger.
_KEEP_S = 15
#: Each spool is an open file. The smallest counts as this share of the room, to bound their number.
_MOST_SPOOLS = 2048
_LOOKS = 3
#: The disk is for the objects themselves, so copies take no more than this share of what is free.
_DISK_SHARE = 0.1


class Copy(Spool):
    """A spool with room for a whole object."""

    def __init__(self, folder: str, capacity: int, on_removal: Callable[[int], None]) -> None:
        path, self.capacity = f"{folder}/spool-{uuid4()}", capacity
        super().__init__(io.FileIO(os.open(path, os.O_CREAT | os.O_RDWR, 0o600), "r+"))
        #: Its own, and the one that it was last offered as. They go with it, or with the process.
        self.names, self.offered_at = [path], 0.0
        self._removal = weakref.finalize(self, _remove_copy, self.names, on_removal, capacity)

    def discard(self) -> None:
        super().discard()
        self._removal()

    def is_free(self) -> bool:
        if os.access(self.names[-1], os.F_OK):
            return False
        try:
            fcntl.flock(self.fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        fcntl.flock(self.fd, fcntl.LOCK_UN)
        return True


class LocalCache:
    def __init__(self, folder: Path | None, most_bytes: int) -> None:
        self._folder = folder and str(folder)
        self._most_bytes, self._held_bytes = most_bytes, 0
        self._least_bytes = max(most_bytes // _MOST_SPOOLS, 4096)
        #: By capacity, oldest first.
        self._offered: defaultdict[int, deque[Copy]] = defaultdict(deque)

    def reserve(self, expected_bytes: int) -> Copy | None:
        """Return a spool for an object of about this size, if there is room for one.

        It has an eighth to spare, as compressed weights inflate by about that much.
        """
        capacity = _rounded_up(max(expected_bytes + expected_bytes // 8, self._least_bytes))
        # Overwriting a file costs far less than growing one.
        used = self._offered.get(capacity, deque())
        for _ in range(min(len(used), _LOOKS)):
            if used[0].is_free():
                return used.popleft()
            used.rotate(-1)
        if not self._folder or not self._has_room(self._folder, capacity):
            return None
        with contextlib.suppress(OSError):
            copy = Copy(self._folder, capacity, self._make_room)
            self._held_bytes += capacity
            return copy
        return None

    def offer(self, copy: Copy, object_id: UUID, size: int) -> None:
        """Offer the first bytes of a spool as an object that is now in the store."""
        copy.names[1:], copy.offered_at = [f"{self._folder}/{object_id}"], time.monotonic()
        with contextlib.suppress(OSError):
            if copy.extent > size:  # Or the end of an earlier object would stay for ever.
                os.ftruncate(copy.fd, size)
                copy.extent = size
            os.link(*copy.names)
            self._offered[copy.capacity].append(copy)

    def take(self, object_id: UUID, size: int) -> Spool | None:
        """Return an object's copy, which stays as it is for as long as it is referred to."""
        if not self._folder:
            return None
        with contextlib.suppress(OSError):
            copy = Spool(io.FileIO(path := f"{self._folder}/{object_id}"))
            fcntl.flock(copy.fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
            os.unlink(path)  # noqa: PTH108
            return copy if os.fstat(copy.fd).st_size == size else None
        return None

    async def expire(self) -> None:
        """Remove the copies that have aged, a dead process's too, or all if the disk is filling."""
        if not self._folder:
            return
        cutoff = time.monotonic() - (_KEEP_S if self._has_room(self._folder, 0) else 0)
        for capacity, copies in self._offered.items():
            self._offered[capacity] = deque(copy for copy in copies if copy.offered_at >= cutoff)
        await asyncio.to_thread(_remove_aged, self._folder)

    def _has_room(self, folder: str, capacity: int) -> bool:
        wanted = self._held_bytes + capacity
        try:
            return (
                wanted <= self._most_bytes
                and wanted <= shutil.disk_usage(folder).free * _DISK_SHARE
            )
        except OSError:
            return False

    def _make_room(self, capacity: int) -> None:
        self._held_bytes -= capacity


def _rounded_up(size: int) -> int:
    """So that the uploads of a branch can share spools, though they were packed differently."""
    return size + -size % (1 << (size.bit_length() - 3))


def _remove_aged(folder: str) -> None:
    cutoff = time.time() - _KEEP_S
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            with contextlib.suppress(OSError, ValueError):
                UUID(entry.name.removeprefix("spool-"))  # Any other file is not ours.
                if entry.stat().st_mtime < cutoff:
                    _remove(entry.path)


def _remove_copy(names: list[str], on_removal: Callable[[int], None], capacity: int) -> None:
    for name in names:
        _remove(name)
    on_removal(capacity)


def _remove(path: str) -> None:
    with contextlib.suppress(OSError):
        Path(path).unlink()
