"""A cache on local disk, through which services on one machine pass objects to each other.

The settings and the manual call this the handover. It only saves a fetch from the store. The writer
of an object hard-links its spool file under the object's id. One reader takes that copy by locking
it and removing the link, and verifies its checksum. The writer reuses the spool only once both the
link and the lock are gone.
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

#: Copies are kept only briefly, because they hold sites' values and only quick rounds gain.
_KEEP_S = 15
#: Each spool is an open file. Counting each as at least this share of the cache bounds them.
_MOST_SPOOLS = 2048
_LOOKS = 3
#: Copies take at most this share of the free disk, which the store itself needs.
_DISK_SHARE = 0.1


class Copy(Spool):
    """A spool with room for a whole object."""

    def __init__(self, folder: str, capacity: int, on_removal: Callable[[int], None]) -> None:
        path, self.capacity = f"{folder}/spool-{uuid4()}", capacity
        super().__init__(io.FileIO(os.open(path, os.O_CREAT | os.O_RDWR, 0o600), "r+"))
        #: The spool's own path, followed by the link under which it was last offered. Both are
        #: removed when this object is collected or the process exits.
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
        #: The spools that have been offered, by capacity and oldest first.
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
            if copy.extent > size:  # Cut off what remains of a larger, earlier object.
                os.ftruncate(copy.fd, size)
                copy.extent = size
            os.link(*copy.names)
            self._offered[copy.capacity].append(copy)

    def take(self, object_id: UUID, size: int) -> Spool | None:
        """Return an object's copy, if there is one. It is not reused until it is collected."""
        if not self._folder:
            return None
        with contextlib.suppress(OSError):
            copy = Spool(io.FileIO(path := f"{self._folder}/{object_id}"))
            fcntl.flock(copy.fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
            os.unlink(path)  # noqa: PTH108
            return copy if os.fstat(copy.fd).st_size == size else None
        return None

    async def expire(self) -> None:
        """Remove old copies, including a dead process's. If the disk is filling, remove all."""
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
    """Round a size up, so that uploads of nearly equal size can reuse each other's spools."""
    return size + -size % (1 << (size.bit_length() - 3))


def _remove_aged(folder: str) -> None:
    cutoff = time.time() - _KEEP_S
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            with contextlib.suppress(OSError, ValueError):
                UUID(entry.name.removeprefix("spool-"))  # This raises for a file that is not ours.
                if entry.stat().st_mtime < cutoff:
                    _remove(entry.path)


def _remove_copy(names: list[str], on_removal: Callable[[int], None], capacity: int) -> None:
    for name in names:
        _remove(name)
    on_removal(capacity)


def _remove(path: str) -> None:
    with contextlib.suppress(OSError):
        Path(path).unlink()
