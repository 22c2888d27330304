"""What can stand between a leaf and its server: a front with or without TLS, and a tunnel."""

import asyncio
import re
import socket
from base64 import b64encode

from fedgrove_local.ports import LOOPBACK
from tests.support.proxy import Cut, Proxy


class Front(Proxy):
    """Notes the bytes that it passes on, and misbehaves as a hospital's network might."""

    PIECE_BYTES = 2**16

    def __init__(self, target_url, tls=None):
        #: What has gone towards the server, and back.
        self.sent, self.received = bytearray(), bytearray()
        #: Whether to cut every request that asks to be held, as an impatient gateway would.
        self.cuts_long_polls = False
        self.cuts = 0
        self._traps, self._forgotten = [], set()
        super().__init__(target_url, tls=tls)
        # Or the kernel would take a whole upload in, and its sender never feel a cut.
        self._server.sockets[0].setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 18)
        self.url = f"{'https' if tls else 'http'}://{LOOPBACK}:{self.port}"

    def cut_after(self, log, count):
        """Cut the connection that takes `log`, `sent` or `received`, past `count` more bytes."""
        self._traps.append((log, len(log) + count))

    def forget_all(self):
        """Drop what the open connections carry from now on, and tell neither end."""
        self._forgotten |= self._writers

    async def _pass(self, piece, direction, writer):
        log = self.sent if direction == "to_server" else self.received
        log += piece
        cut = self.cuts_long_polls and re.match(rb"GET \S*wait=[1-9]", piece)
        for trap in [each for each in self._traps if each[0] is log and len(log) > each[1]]:
            self._traps = [each for each in self._traps if each is not trap]
            cut = True
        if cut:
            self.cuts += 1
            return Cut()
        return b"" if writer in self._forgotten else piece

    def _hang_up(self, writer):
        if writer not in self._forgotten:
            writer.transport.abort()


class Tunnel(Front):
    """An HTTP proxy, which answers `CONNECT` for those who give its `login`."""

    def __init__(self, target_url, login=None, tls=None):
        self._login = login and f"proxy-authorization: basic {b64encode(login.encode()).decode()}"
        super().__init__(target_url, tls)

    async def _admit(self, reader, writer):
        try:
            head = (await reader.readuntil(b"\r\n\r\n")).decode()
        except OSError, asyncio.IncompleteReadError:
            return False
        status = "200 OK"
        if not head.startswith(f"CONNECT {LOOPBACK}:{self._ports[0]} "):
            status = "403 Forbidden"
        elif self._login and self._login.lower() not in head.lower():
            status = "407 Proxy Authentication Required"
        writer.write(f"HTTP/1.1 {status}\r\n\r\n".encode())
        return status == "200 OK"
