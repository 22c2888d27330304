"""A loopback TCP proxy that can cut, refuse, delay and swallow what passes through it."""

import asyncio
import contextlib
import itertools
from urllib.parse import urlsplit

from fedgrove_local.ports import LOOPBACK
from tests.support.loops import BackgroundLoop


class Cut(bytes):
    """The last bytes that a connection carries."""


class Proxy:
    """Deals its connections out among the servers at `urls`."""

    def __init__(self, *urls):
        self._ports = [urlsplit(url).port for url in urls]
        self._turns = itertools.count()
        self._writers = set()
        self.refusing, self.refusals = False, 0
        self.delay_s = 0
        #: Each is called with a piece and returns what to pass on, which may be a `Cut`.
        self.to_server = self.to_client = _unchanged
        self._loop = BackgroundLoop()
        self._server = self._loop.call(asyncio.start_server(self._join, LOOPBACK, 0, limit=2**20))
        port = self._server.sockets[0].getsockname()[1]
        self.url = urls[0].replace(f"{LOOPBACK}:{self._ports[0]}", f"{LOOPBACK}:{port}")

    def cut(self):
        self._loop.call(self._cut())

    def redirect(self, url):
        self._ports = [urlsplit(url).port]
        self.cut()

    def heal(self):
        self.refusing, self.delay_s = False, 0
        self.to_server = self.to_client = _unchanged

    def close(self):
        self._loop.close(self._close())

    async def _cut(self):
        for writer in self._writers:
            writer.transport.abort()

    async def _close(self):
        self._server.close()
        self.refusing = True
        while others := asyncio.all_tasks() - {asyncio.current_task()}:
            await self._cut()
            await asyncio.wait(others, timeout=0.1)

    async def _join(self, from_client, to_client):
        writers = {to_client}
        try:
            if self.refusing or not (server := await self._connect()):
                self.refusals += 1
                return
            from_server, to_server = server
            writers.add(to_server)
            self._writers |= writers
            await asyncio.gather(
                self._pump(from_client, to_server, "to_server", writers),
                self._pump(from_server, to_client, "to_client", writers),
            )
        finally:
            self._writers -= writers
            to_client.close()

    async def _connect(self):
        first = next(self._turns) % len(self._ports)
        for port in self._ports[first:] + self._ports[:first]:
            with contextlib.suppress(OSError):
                return await asyncio.open_connection(LOOPBACK, port, limit=2**20)
        return None

    async def _pump(self, reader, writer, direction, both):
        with contextlib.suppress(OSError, RuntimeError):
            while piece := await reader.read(2**18):
                if self.delay_s:
                    await asyncio.sleep(self.delay_s)
                passed = getattr(self, direction)(piece)
                writer.write(passed)
                await writer.drain()
                if isinstance(passed, Cut):
                    break
        for each in both:
            each.close()


def _unchanged(piece):
    return piece
