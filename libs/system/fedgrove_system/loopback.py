"""Connections that stay on this machine."""

import ipaddress
import socket
from functools import cache

type Option = tuple[int, int, int | bytes]


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def socket_options(host: str) -> list[Option]:
    """Return what to set on a socket before it connects to this host, or listens there."""
    return [(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1), *(_unpaced() if is_loopback(host) else ())]


@cache
def _unpaced() -> list[Option]:
    """Where BBR is the default it paces even loopback, and its timers double a byte's cost."""
    try:
        option = (socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"reno")
        with socket.socket() as trial:
            trial.setsockopt(*option)
    except AttributeError, OSError:  # Only Linux lets every program choose.
        return []
    return [option]
