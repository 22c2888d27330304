"""Opens the stack's public socket, and chooses loopback ports for its processes."""

import os
import random
import socket

from fedgrove_local.errors import StackError
from fedgrove_system.loopback import socket_options

LOOPBACK = "127.0.0.1"
# These are below the ephemeral ports, so no outgoing connection takes one during a restart.
_INNER_PORTS = range(15000, 32000)


def listen(host: str, port: int) -> socket.socket:
    """Open the port that leaves see. It stays open while the processes behind it come and go."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=4096)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "unknown address"
        raise StackError(
            f"Cannot listen on port {port} of {host} ({cause}); choose another --port or --host."
        ) from None
    for option in socket_options(host):
        listener.setsockopt(*option)
    return listener


def free_port() -> int:
    """Return a port that no other stack will choose while this process lives.

    A server binds the port only later, and releases it to restart. This process therefore holds the
    UDP port of the same number as a lock.
    """
    for port in random.SystemRandom().sample(_INNER_PORTS, 2000):
        token = socket.socket(type=socket.SOCK_DGRAM)
        try:
            token.bind((LOOPBACK, port))
            socket.create_server((LOOPBACK, port)).close()
        except OSError:
            token.close()
        else:
            token.detach()
            return port
    raise StackError(f"No port of {LOOPBACK} can be opened; check that loopback is up.")
