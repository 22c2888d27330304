"""A leaf's websocket, opened by hand."""

from contextlib import contextmanager

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from tests.support.federation import data


def ticket_of(leaf):
    return data(leaf.http.post("/ws/ticket"))


def connected(url, ticket):
    query = f"ticket={ticket['ticket_id']}&request_id={ticket['request_id']}"
    return connect(f"ws{url.removeprefix('http')}/api/v1/ws?{query}", proxy=None)


@contextmanager
def opened(url, ticket):
    with connected(url, ticket) as socket:
        assert "run_status" in socket.recv(30)
        yield socket


def refusal_status(url, ticket):
    with pytest.raises(InvalidStatus) as refused, opened(url, ticket):
        pass
    return refused.value.response.status_code


def closing_code(socket):
    try:
        while True:
            socket.recv(30)
    except ConnectionClosed as closed:
        return closed.rcvd.code
