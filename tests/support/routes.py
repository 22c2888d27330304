"""The routes that the services really have, whether or not the OpenAPI page lists them."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from fedgrove_api import service as api
from fedgrove_backend.backend import connect
from fedgrove_notifier import service as notifier
from tests.support.servers import settings_of


def route_table(stack):
    """Return each (method, path) with its tags."""
    settings = settings_of(stack)

    async def build():
        async with connect(settings) as backend:
            return [api.build(backend), notifier.build(backend)]

    with ThreadPoolExecutor(1) as thread:  # A browser test's own thread has an event loop.
        services = thread.submit(asyncio.run, build()).result()
    for service in services:
        for chore in service.chores:
            chore.close()
    return {
        (method, route.path): getattr(route, "tags", [])
        for service in services
        for router in service.routers
        for route in router.routes
        for method in getattr(route, "methods", ["WEBSOCKET"])
    }
