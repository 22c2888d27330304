"""Puts the notifier together."""

from collections import Counter
from uuid import UUID

from fastapi import WebSocket

from fedgrove_backend.backend import Backend
from fedgrove_backend.chores import every
from fedgrove_backend.http.host import Microservice
from fedgrove_backend.http.routers import CurrentLeaf, leaf_router
from fedgrove_notifier import tickets
from fedgrove_notifier.hub import Hub
from fedgrove_schema.leaf_api import Reply, Ticket
from fedgrove_schema.problems import OverLimit


def build(backend: Backend) -> Microservice:
    hub, sockets = Hub(backend), Counter[UUID]()
    routes = leaf_router("/ws")

    @routes.post("/ticket")
    async def ticket(leaf: CurrentLeaf) -> Reply[Ticket]:
        """A single-use pass for the websocket at `/api/v1/ws?ticket=&request_id=`."""
        return Reply(data=await tickets.issue(backend.pool, leaf, backend.settings.ticket_ttl_s))

    @routes.websocket("")
    async def connect(socket: WebSocket, ticket: str = "", request_id: str = "") -> None:
        leaf = await tickets.redeem(backend.pool, ticket, request_id)
        if sockets[leaf.id] >= (most := backend.settings.max_leaf_sockets):
            raise OverLimit(f"This leaf is over its limit of {most} websockets; close one.")
        sockets[leaf.id] += 1
        try:
            await hub.serve(socket, leaf)
        finally:
            sockets[leaf.id] -= 1

    backend.bus.listen("tokens.retired", lambda event: hub.dismiss_retired(event.branch_id))
    chores = [
        every(1, hub.record_receipts),
        every(1, hub.release_held),
        every(2, hub.dismiss_retired),  # This runs in case the message was lost.
        every(15, hub.record_presence),
    ]
    return Microservice([routes], chores, hears_notices=True)
