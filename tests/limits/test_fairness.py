"""What one leaf may hold or ask for is bounded, so that it cannot starve the rest."""

import contextlib
import select
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
from websockets.exceptions import InvalidStatus
from websockets.frames import Frame, Opcode

from tests.limits import wire
from tests.support.federation import data, failure, in_parallel, npz
from tests.support.sockets import closing_code, opened, refusal_status, ticket_of
from tests.support.waiting import eventually


def throttled(request):
    """Return the first refusal of a request that is repeated."""

    def refused():
        response = request()
        return response.status_code == 429 and response

    response = eventually(refused)
    assert response.headers["Retry-After"] == "1"
    return failure(response, 429)["error"]


@contextlib.contextmanager
def holding(server, request, count):
    """Yield connections whose requests the server has in hand, as it has refused one more."""
    with contextlib.ExitStack() as resources:
        connections = [resources.enter_context(server.connect()) for _ in range(count + 1)]
        for connection in connections:
            connection.sendall(request)
        (refused,) = select.select(connections, [], [], 60)[0]
        assert wire.answer(refused) == (429, "over_limit")
        yield [each for each in connections if each is not refused]


def test_request_rate(federation, small):
    branch = federation(2)
    greedy, modest = small.leaf(branch, 0), small.leaf(branch, 1)
    assert "10 requests a second" in throttled(lambda: greedy.http.get("/nothing"))
    data(modest.http.get("/progress"))
    with greedy.client() as client:  # The SDK waits its turn.
        assert [client.run_status for _ in range(3)] == ["start"] * 3


def test_nobody_can_spend_a_leafs_allowance_without_its_token(federation, small):
    leaf = small.leaf(federation(1))
    forged = {"Authorization": f"Bearer {leaf.id}:guess"}
    throttled(lambda: leaf.http.get("/nothing", headers=forged))
    data(leaf.http.get("/progress"))


def test_requests_at_once_and_those_that_hung_up_do_not_count(federation, small):
    branch = federation(2)
    leaf = small.leaf(branch)
    with holding(small, wire.head("GET", "/notices?after=99&wait=25", leaf), 4):
        assert "4 requests at once" in throttled(lambda: leaf.http.get("/progress"))
        data(small.leaf(branch, 1).http.get("/progress"))
    eventually(lambda: leaf.http.get("/progress").status_code == 200, timeout_s=15)


def test_uploads_at_once(federation, small):
    branch, model = federation(2), npz(np.ones(1000))
    leaf = small.leaf(branch)
    request = wire.upload(leaf, model)
    with holding(small, request[:-100], 2) as (first, _):
        assert "2 uploads at once" in throttled(lambda: leaf.post(model))
        other = small.leaf(branch, 1)
        file_id = other.upload(model)
        first.sendall(request[-100:])
        assert wire.answer(first) == (201, None)
        assert other.result(file_id)["layer_0"].sum() == 1000


def test_websockets_at_once(federation, small):
    branch = federation(2)
    leaf, other = branch.leaves
    with opened(small.url, ticket_of(leaf)):
        with opened(small.url, ticket_of(leaf)):
            assert refusal_status(small.url, ticket_of(leaf)) == 429
            with opened(small.url, ticket_of(other)):
                pass

        def has_room():
            with contextlib.suppress(InvalidStatus), opened(small.url, ticket_of(leaf)):
                return True

        eventually(has_room)


def test_a_leaf_that_talks_on_its_websocket_is_dismissed(federation, usual):
    with opened(usual.url, ticket_of(federation(1).leaves[0])) as talker:
        # In one write: a later one could fail, and end the connection before its answer was read.
        talker.socket.sendall(Frame(Opcode.TEXT, b"x").serialize(mask=True) * 2000)
        assert closing_code(talker) == 1008


def test_rounds_go_on_beside_a_leaf_that_does_its_worst(federation, usual):
    greedy = usual.leaf(federation(2))
    # Each inflates to 32 MB, and is rejected only at its end.
    heavy = npz(np.zeros(2**22), np.array(np.nan), compressed=True)
    done, statuses = threading.Event(), set()

    def flood(request):
        for _ in range(2000):
            if not done.is_set():
                statuses.add(request().status_code)

    requests = [lambda: greedy.post(heavy)] * 12 + [lambda: greedy.http.get("/progress")] * 4
    branch = federation(2)
    clients = [usual.leaf(branch, index).client() for index in (0, 1)]
    with usual.costing_at_most(megabytes=100, cpu_s=60), ThreadPoolExecutor(16) as threads:
        try:
            floods = [threads.submit(flood, request) for request in requests]
            eventually(lambda: 429 in statuses)
            for _ in range(3):
                results = in_parallel(
                    lambda c, v: c.exchange([np.full(9, v)], 1), clients, (1.0, 3.0)
                )
                assert (np.array(results) == 2).all()
        finally:
            done.set()
    assert [each.result() for each in floods] == [None] * 16
    assert statuses <= {200, 422, 429}


def test_whatever_stalls_is_dropped(federation, impatient):
    branch = federation(1)
    leaf = impatient.leaf(branch)
    refused_early = wire.head("POST", "/file/upload", Content_Length=10**9)
    starts = {
        wire.upload(leaf, npz(np.ones(1000)))[:-100]: (408, "stalled"),
        wire.head("POST", "/performance/analysis", leaf, Content_Length=10) + b"{": (
            408,
            "stalled",
        ),
        b"GET /healthz HTTP/1.1\r\nHo": (408, "stalled"),
        refused_early + b"x": (401, "unauthorized"),
        b"": None,
    }

    def stall(start):
        with impatient.connect() as connection:
            connection.sendall(start)
            answer = wire.answer(connection) if start else None
            assert wire.bytes_until_closed(connection) == 0
        return answer

    assert in_parallel(stall, starts) == list(starts.values())
    assert branch.get("/aggregations") == []


def test_a_held_request_is_not_taken_for_a_stalled_one(federation, impatient):
    data(impatient.leaf(federation(1)).http.get("/notices?after=99&wait=2"))


def test_a_download_that_is_not_read_is_dropped(federation, impatient):
    branch = federation(1)
    lane = branch.send(npz(np.ones(2_000_000)))["aggregation_id"]
    with impatient.connect() as connection:
        connection.sendall(wire.head("GET", f"/result/{lane}", branch.leaves[0]))
        connection.recv(1, socket.MSG_PEEK)
        server, here = psutil.Process(*impatient.pids), connection.getsockname()
        eventually(lambda: all(each.raddr != here for each in server.net_connections()))
        assert wire.bytes_until_closed(connection) < 16_000_000
