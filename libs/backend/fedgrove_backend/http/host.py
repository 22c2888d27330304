"""Runs services in a process: one HTTP port, health checks and a clean shutdown."""

import asyncio
import contextlib
import gc
import logging
import resource
import socket
import warnings
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from typing import Any

import uvicorn
import uvloop
from fastapi import APIRouter, FastAPI, Request, Response
from fastapi_offline import FastAPIOffline

from fedgrove_backend.auth.leaves import LeafAuth
from fedgrove_backend.backend import Backend, connect
from fedgrove_backend.chores import every, running
from fedgrove_backend.db.migrate import check_schema
from fedgrove_backend.failures import DiskFull, Outage, in_full
from fedgrove_backend.http import tls_closing
from fedgrove_backend.http.body_limit import BodyLimit
from fedgrove_backend.http.draining import DrainForProxies
from fedgrove_backend.http.metered_reads import MeteredProtocol
from fedgrove_backend.http.rate_limits import RateLimits
from fedgrove_backend.http.request_telemetry import RequestTelemetry
from fedgrove_backend.http.responses import handle_failures
from fedgrove_backend.readiness import Readiness
from fedgrove_backend.settings import Settings
from fedgrove_backend.telemetry import logs, signals
from fedgrove_backend.telemetry.exporting import exporting
from fedgrove_schema.leaf_api import Reply
from fedgrove_schema.problems import Failure

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Microservice:
    routers: Sequence[APIRouter] = ()
    #: These background tasks run until the process stops.
    chores: Sequence[Coroutine[Any, Any, None]] = ()
    #: Whether the service waits on `Backend.wakeups`.
    hears_notices: bool = False
    #: This answers a request that no route takes, in place of the API's JSON error.
    not_found: Callable[[Request, Exception], Awaitable[Response]] | None = None


def serve(builders: Mapping[str, Callable[[Backend], Microservice]], settings: Settings) -> None:
    """Run the services until SIGINT or SIGTERM."""
    name = "fedgrove-" + "-".join(builders)
    logs.configure(settings, name)
    # FastAPI silences this itself, but not for the schema's models, which are built on first use.
    warnings.filterwarnings("ignore", "The 'alias' attribute with value")
    # Each connection is an open file, and the usual soft limit on those is only 1,024.
    with contextlib.suppress(ValueError, OSError):
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with exporting(name):
        uvloop.run(_serve(builders, settings))


async def _serve(
    builders: Mapping[str, Callable[[Backend], Microservice]], settings: Settings
) -> None:
    async with connect(settings) as backend:
        await _await_database(backend)
        services = [build(backend) for build in builders.values()]
        chores = [chore for service in services for chore in service.chores]
        chores += [
            every(1, backend.pool.look_for_new_primary),
            every(30, backend.store.spools.clear),
            every(5, backend.store.local_cache.expire),
        ]
        if any(service.hears_notices for service in services):
            backend.bus.listen("notice.*", backend.wakeups.hear)
            backend.bus.listen("uploads.replaced", backend.wakeups.hear)
            backend.bus.listen("uploads.left_out", backend.wakeups.hear)
            chores.append(every(2, backend.wakeups.recover))
        server = _Server(_app(backend, services), backend)
        inherited = None if settings.listen_fd is None else socket.socket(fileno=settings.listen_fd)
        async with running(backend.bus.run(), every(0.5, backend.outbox.mark_published)):
            # Wait briefly for the broker, but serve without it: uploads do not need it.
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(backend.bus.connected.wait(), 5)
            _settle_memory()
            logger.info("Fedgrove %s is serving", version("fedgrove"))
            async with running(*chores):
                await server.serve([inherited] if inherited else None)


def _settle_memory() -> None:
    gc.freeze()  # The garbage collector need not scan what start-up created.
    # Freeing a block this large raises glibc's threshold for returning memory to the kernel.
    # Otherwise every chunk of an upload would pay for fresh pages.
    bytes(2 * 1024**2)


async def _await_database(backend: Backend) -> None:
    while True:
        try:
            return await check_schema(backend.pool)
        except (Outage, DiskFull) as fault:
            logger.warning("Waiting for the database. %s", in_full(fault))
            await asyncio.sleep(0.5)


def _app(backend: Backend, services: Sequence[Microservice]) -> FastAPI:
    app = FastAPIOffline(
        title="Fedgrove",
        version=version("fedgrove"),
        redoc_url=None,
        redirect_slashes=False,
        strict_content_type=False,  # The published client sends JSON with no Content-Type.
        responses={"4XX": {"model": Failure}, "5XX": {"model": Failure}},
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    app.state.leaf_auth = LeafAuth(backend.pool)
    app.state.backend, readiness = backend, Readiness(backend)
    app.add_middleware(BodyLimit, backend.settings)
    app.add_middleware(RateLimits, backend.settings)
    app.add_middleware(DrainForProxies)
    handle_failures(app)
    for service in services:
        for router in service.routers:
            app.include_router(router)
        if service.not_found:
            app.add_exception_handler(404, service.not_found)

    @app.get("/healthz", tags=["health"])
    async def live() -> Reply[str]:
        """The process is alive."""
        return Reply(data="alive")

    @app.get("/readyz", tags=["health"])
    async def ready() -> Reply[str]:
        """The temporary folder, the database, the broker and the object store all take writes."""
        await readiness.check()
        return Reply(data="ready")

    return app


class _Server(uvicorn.Server):
    def __init__(self, app: FastAPI, backend: Backend) -> None:
        settings = backend.settings
        super().__init__(
            uvicorn.Config(
                RequestTelemetry(app) if signals.exported else app,
                host=settings.host,
                port=settings.port,
                ssl_certfile=settings.tls_cert_file,
                ssl_keyfile=settings.tls_key_file,
                http=partial(MeteredProtocol, settings),  # type: ignore[arg-type]
                ws="websockets-sansio",
                ws_ping_interval=settings.ping_interval_s,
                ws_ping_timeout=settings.ping_timeout_s,
                ws_per_message_deflate=False,  # It costs memory per socket, and frames are tiny.
                ws_max_size=4096,
                lifespan="off",
                log_config=None,
                log_level="warning",  # Lower levels log URLs, which carry tickets and links.
                server_header=False,
                timeout_keep_alive=75,
                timeout_graceful_shutdown=settings.shutdown_grace_s,
                backlog=4096,
            )
        )
        self._wakeups = backend.wakeups

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._wakeups.close()
        async with running(every(0.1, tls_closing.hurry, self.server_state.connections)):
            await super().shutdown(sockets)

    @contextlib.contextmanager
    def capture_signals(self) -> Any:
        # Uvicorn would raise the signal again on leaving, before the chores have been wound up.
        with super().capture_signals():
            yield
            self._captured_signals.clear()
