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
import time
import weakref
from collections import defaultdict, deque
from pathlib import Path
from uuid import UUID, uuid4

from fedgrove_backend.spool import Spool

#: A round that takes longer is not waiting for the store, and a site's values should not linger.
_KEEP_S = 15
#: Each spool is an open file. The smallest counts as this share of the room, to bound their number.
_MOST_SPOOLS = 2048
_LOOKS = 3


class Copy(Spool):
    """A spool with room for a whole object."""

    def __init__(self, folder: str, capacity: int) -> None:
        self.path, self.capacity = f"{folder}/spool-{uuid4()}", capacity
        super().__init__(io.FileIO(os.open(self.path, os.O_CREAT | os.O_RDWR, 0o600), "r+"))
        weakref.finalize(self, _remove, self.path)
        self.offered_as, self.offered_at = "", 0.0

    def is_free(self) -> bool:
        if os.access(self.offered_as, os.F_OK):
            return False
        try:
            fcntl.flock(self.fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        fcntl.flock(self.fd, fcntl.LOCK_UN)
        return True


class Handover:
    def __init__(self, folder: Path | None, most_bytes: int) -> None:
        self._folder = folder and str(folder)
        self._room_bytes = most_bytes if folder else 0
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
        if not self._folder or capacity > self._room_bytes:
            return None
        with contextlib.suppress(OSError):
            copy = Copy(self._folder, capacity)
            self._room_bytes -= capacity
            weakref.finalize(copy, self._make_room, capacity)
            return copy
        return None

    def offer(self, copy: Copy, object_id: UUID, size: int) -> None:
        """Offer the first bytes of a spool as an object that is now in the store."""
        copy.offered_as, copy.offered_at = f"{self._folder}/{object_id}", time.monotonic()
        with contextlib.suppress(OSError):
            if copy.extent > size:  # Or the end of an earlier object would stay for ever.
                os.ftruncate(copy.fd, size)
                copy.extent = size
            os.link(copy.path, copy.offered_as)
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
        """Remove the copies that have aged, a dead process's too."""
        if not self._folder:
            return
        cutoff, aged = time.monotonic() - _KEEP_S, []
        for capacity, copies in self._offered.items():
            aged += [copy for copy in copies if copy.offered_at < cutoff]
            self._offered[capacity] = deque(copy for copy in copies if copy.offered_at >= cutoff)
        await asyncio.to_thread(_remove_aged, self._folder)

    def _make_room(self, capacity: int) -> None:
        self._room_bytes += capacity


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


def _remove(path: str) -> None:
    with contextlib.suppress(OSError):
        Path(path).unlink()
