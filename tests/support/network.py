"""What can stand between a leaf and its server: a front with or without TLS, and a proxy.

Each listens on loopback, and passes connections on to one loopback port and nowhere else.
"""

import asyncio
import contextlib
import re
import socket
from base64 import b64encode
from urllib.parse import urlsplit

from fedgrove_local.ports import LOOPBACK
from tests.support.loops import BackgroundLoop


class Front:
    """Passes bytes on, notes them, and misbehaves when it is told to."""

    def __init__(self, target_url, tls=None):
        assert urlsplit(target_url).hostname == LOOPBACK
        self.target_port = urlsplit(target_url).port
        #: What has gone towards the server, and back.
        self.sent, self.received = bytearray(), bytearray()
        #: Whether to cut every request that asks to be held, as an impatient gateway would.
        self.cuts_long_polls = False
        self.cuts = 0
        self._traps, self._forgotten, self._writers = [], set(), set()
        self._loop = BackgroundLoop()
        self._server = self._loop.call(asyncio.start_server(self._serve, LOOPBACK, 0, ssl=tls))
        (listener,) = self._server.sockets
        # Or the kernel would take a whole upload in, and its sender never feel a stall.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 18)
        port = listener.getsockname()[1]
        self.url = f"{'https' if tls else 'http'}://{LOOPBACK}:{port}"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._loop.close(self._close())

    def cut_after(self, log, count):
        """Cut the connection that takes `log`, `sent` or `received`, past `count` more bytes."""
        self._traps.append((log, len(log) + count, None))

    def stall_after(self, log, count, seconds):
        self._traps.append((log, len(log) + count, seconds))

    def cut_all(self):
        self._loop.call(self._abort())

    def forget_all(self):
        """Drop what the open connections carry from now on, and tell neither end."""
        self._forgotten |= self._writers

    async def _abort(self):
        for writer in self._writers:
            writer.transport.abort()

    async def _close(self):
        self._server.close()
        # A connection that was accepted a moment ago has yet to be listed.
        while others := asyncio.all_tasks() - {asyncio.current_task()}:
            await self._abort()
            await asyncio.wait(others, timeout=0.1)

    async def _admit(self, reader, writer):
        return True

    async def _serve(self, reader, writer):
        with contextlib.suppress(OSError, asyncio.IncompleteReadError), contextlib.closing(writer):
            if await self._admit(reader, writer):
                answers, server = await asyncio.open_connection(LOOPBACK, self.target_port)
                await self._join(reader, writer, answers, server)

    async def _join(self, requests, client, answers, server):
        self._writers |= {client, server}
        pumps = [
            asyncio.create_task(self._pump(requests, server, self.sent)),
            asyncio.create_task(self._pump(answers, client, self.received)),
        ]
        await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED)
        if client not in self._forgotten:
            client.transport.abort()
        server.transport.abort()
        await asyncio.wait(pumps)
        self._writers -= {client, server}

    async def _pump(self, reader, writer, log):
        with contextlib.suppress(OSError):
            while piece := await reader.read(1 << 16):
                log += piece
                if self.cuts_long_polls and re.match(rb"GET \S*wait=[1-9]", piece):
                    self.cuts += 1
                    return
                for trap in [each for each in self._traps if each[0] is log and len(log) > each[1]]:
                    self._traps = [each for each in self._traps if each is not trap]
                    if trap[2] is None:
                        self.cuts += 1
                        return
                    await asyncio.sleep(trap[2])
                if writer not in self._forgotten:
                    writer.write(piece)
                    await writer.drain()


class Proxy(Front):
    """Tunnels `CONNECT` for those who give its `login`."""

    def __init__(self, target_url, login=None, tls=None):
        self._login = login and f"proxy-authorization: basic {b64encode(login.encode()).decode()}"
        super().__init__(target_url, tls)

    async def _admit(self, reader, writer):
        head = (await reader.readuntil(b"\r\n\r\n")).decode()
        status = "200 OK"
        if not head.startswith(f"CONNECT {LOOPBACK}:{self.target_port} "):
            status = "403 Forbidden"
        elif self._login and self._login.lower() not in head.lower():
            status = "407 Proxy Authentication Required"
        writer.write(f"HTTP/1.1 {status}\r\n\r\n".encode())
        return status == "200 OK"
