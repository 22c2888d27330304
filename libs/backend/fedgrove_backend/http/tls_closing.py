"""Lets a stopping server close TLS connections as quickly as plain ones.

The event loop closes one by waiting 30 s for the other end's `close_notify`, which a leaf that is
busy training never sends. Aborting would drop the end of an answer that is still being sent.
"""

import contextlib
import socket
from collections.abc import Iterable
from typing import Any


async def hurry(connections: Iterable[Any]) -> None:
    """Shut the reading side of each closing connection. Its pending output is still sent."""
    for transport in (each.transport for each in connections):
        if transport.is_closing() and transport.get_extra_info("sslcontext"):
            with contextlib.suppress(OSError):  # The socket may have closed meanwhile.
                _shut_reading(transport.get_extra_info("socket"))


def _shut_reading(lent: socket.socket | None) -> None:
    if lent:  # uvloop returns a proxy for the socket, which refuses `shutdown`.
        with socket.fromfd(lent.fileno(), lent.family, lent.type) as copy:
            copy.shutdown(socket.SHUT_RD)
