"""Unnamed temporary files, which keep bytes in transit out of a process's memory."""

import os
import socket
import tempfile
import weakref
from collections import deque

_MOST_IDLE = 64
_LARGEST_KEPT_BYTES = 128 * 1024**2


class Spool:
    """A file that is gone once nothing refers to it. Threads may use different parts at once."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._fd = self._file.fileno()
        weakref.finalize(self, self._file.close)
        self.extent = 0

    def write(self, data: bytes | bytearray | memoryview, offset: int) -> None:
        view = memoryview(data)
        self.extent = max(self.extent, offset + len(view))
        while view:
            written = os.pwrite(self._fd, view, offset)
            view, offset = view[written:], offset + written

    def read(self, count: int, offset: int) -> bytes:
        return os.pread(self._fd, count, offset)

    def read_into(self, buffer: memoryview, offset: int) -> None:
        if os.preadv(self._fd, [buffer], offset) != len(buffer):
            raise EOFError("read past the end of a spool")

    def send(self, connection: socket.socket, count: int) -> None:
        """Send the first bytes. They must not change until the other end has read them."""
        self._file.seek(0)
        connection.sendfile(self._file, 0, count)


class Spools:
    """Lends spools out again, because overwriting a file costs far less than growing one."""

    def __init__(self) -> None:
        self._idle: deque[Spool] = deque(maxlen=_MOST_IDLE)

    def borrow(self) -> Spool:
        try:
            return self._idle.pop()
        except IndexError:
            return Spool()

    def give_back(self, spool: Spool) -> None:
        if spool.extent <= _LARGEST_KEPT_BYTES:
            self._idle.append(spool)

    async def clear(self) -> None:
        """Drop the idle spools, so that no site's values linger in them."""
        self._idle.clear()
