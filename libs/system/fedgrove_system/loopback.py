"""Recognises connections that stay on this machine, and tunes their sockets."""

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
    """Return the option that turns BBR off. It paces even loopback, which doubles a byte's cost."""
    try:
        option = (socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"reno")
        with socket.socket() as trial:
            trial.setsockopt(*option)
    except AttributeError, OSError:  # Only Linux lets a program choose the algorithm.
        return []
    return [option]
