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
    """Deals its connections out among the servers at `urls`, which are on loopback too."""

    PIECE_BYTES = 2**18

    def __init__(self, *urls, tls=None):
        assert {urlsplit(url).hostname for url in urls} == {LOOPBACK}
        self._ports = [urlsplit(url).port for url in urls]
        self._turns = itertools.count()
        self._writers = set()
        self.refusing, self.refusals = False, 0
        self.delay_s = 0
        #: Each is called with a piece and returns what to pass on, which may be a `Cut`.
        self.to_server = self.to_client = _unchanged
        self._loop = BackgroundLoop()
        self._server = self._loop.call(
            asyncio.start_server(self._join, LOOPBACK, 0, limit=self.PIECE_BYTES, ssl=tls)
        )
        self.port = self._server.sockets[0].getsockname()[1]
        self.url = urls[0].replace(f"{LOOPBACK}:{self._ports[0]}", f"{LOOPBACK}:{self.port}")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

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
        # A connection that was accepted a moment ago has yet to be listed.
        while others := asyncio.all_tasks() - {asyncio.current_task()}:
            await self._cut()
            await asyncio.wait(others, timeout=0.1)

    async def _join(self, from_client, to_client):
        writers = {to_client}
        self._writers |= writers
        try:
            if not (
                await self._admit(from_client, to_client) and (server := await self._connect())
            ):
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

    async def _admit(self, reader, writer):
        return not self.refusing

    async def _connect(self):
        first = next(self._turns) % len(self._ports)
        for port in self._ports[first:] + self._ports[:first]:
            with contextlib.suppress(OSError):
                return await asyncio.open_connection(LOOPBACK, port, limit=self.PIECE_BYTES)
        return None

    async def _pump(self, reader, writer, direction, both):
        with contextlib.suppress(OSError, RuntimeError):
            while piece := await reader.read(self.PIECE_BYTES):
                passed = await self._pass(piece, direction, writer)
                writer.write(passed)
                await writer.drain()
                if isinstance(passed, Cut):
                    break
        for each in both:
            self._hang_up(each)

    async def _pass(self, piece, direction, writer):
        if self.delay_s:
            await asyncio.sleep(self.delay_s)
        return getattr(self, direction)(piece)

    def _hang_up(self, writer):
        writer.close()


def _unchanged(piece):
    return piece
