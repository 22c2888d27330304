"""What a leaf hears over its socket, whichever replica holds it."""

import json
from contextlib import ExitStack

import numpy as np
import pytest

from tests.support.federation import Leaf, npz
from tests.support.replica import Replica
from tests.support.servers import sql
from tests.support.sockets import closing_code, connected, opened, refusal_status, ticket_of
from tests.support.waiting import eventually

ONE = npz(np.ones(3))


def hear(socket):
    frame = json.loads(socket.recv(30))
    return frame["message_type"], frame["body"]


def results_until_pause(socket):
    """Frames keep their order, so what has not come by the pause never will."""
    results = []
    while (frame := hear(socket)) != ("run_status", {"run_status": "pause"}):
        if frame[0] == "aggregation_status":
            results.append(frame[1]["aggregation_id"])
    return results


def caught_up(branch, leaf):
    branch.set_run("start")
    with opened(leaf.credentials["url"], ticket_of(leaf)) as socket:
        branch.set_run("pause")
        return results_until_pause(socket)


def test_a_leaf_hears_its_own_results_in_order_and_the_others_hear_the_newest(federation):
    branch, elsewhere = federation(8, files_per_aggregation=1), federation(1)
    with ExitStack() as stack:
        sockets = [stack.enter_context(opened(branch.url, ticket_of(x))) for x in branch.leaves]
        elsewhere.send(ONE)
        sender = branch.leaves[0]
        sent = [sender.upload(ONE) for _ in range(5)]
        results = [sender.outcome(file_id)["aggregation_id"] for file_id in sent]
        branch.set_run("pause")
        own, *others = map(results_until_pause, sockets)
    assert own == results
    for heard in others:
        assert heard == [result for result in results if result in heard]
        assert heard[-1] == results[-1]


def test_the_run_status_comes_on_connect_and_on_each_change(federation):
    branch = federation(1, start=False)
    with connected(branch.url, ticket_of(branch.leaves[0])) as socket:
        assert hear(socket) == ("run_status", {"run_status": "stop"})
        for status in ("start", "pause", "stop"):
            branch.set_run(status)
            assert hear(socket) == ("run_status", {"run_status": status})


def test_a_refusal_is_never_announced_as_a_result(federation):
    branch = federation(2)
    with opened(branch.url, ticket_of(branch.leaves[0])) as socket:
        branch.send(ONE, npz(np.ones(4)))
        kind, body = hear(socket)
        assert (kind, body["reason"]) == ("aggregation_refused", "shape_mismatch")
        assert results_until_pause(socket) == []


def test_a_late_socket_gets_the_result_of_its_own_latest_upload_until_it_asks(federation):
    branch = federation(3, files_per_aggregation=1)
    leaf, busy, idle = branch.leaves
    leaf.outcome(leaf.upload(ONE))
    own = leaf.outcome(leaf.upload(ONE))["aggregation_id"]
    busy.link(own)
    assert busy.outcome(busy.upload(ONE))["status"] == "complete"
    assert caught_up(branch, leaf) == [own]
    assert caught_up(branch, leaf) == [own]  # That socket did not outlive the frame by a ping.
    assert caught_up(branch, idle) == []
    leaf.link(own)
    assert caught_up(branch, leaf) == []


@pytest.mark.parametrize("why", ["stopped", "superseded", "expired", "old"])
def test_a_late_socket_gets_no_result_that_would_mislead_it(federation, stack, why):
    branch = federation(2)
    branch.send(ONE, ONE)
    if why == "stopped":
        branch.set_run("stop")
    elif why == "superseded":
        branch.leaves[0].upload(ONE)
    else:
        column = "expires_at" if why == "expired" else "finished_at"
        query = f"UPDATE lanes SET {column} = now() - interval '16 min' WHERE branch_id = $1"
        sql(stack, query, branch.id)
    assert caught_up(branch, branch.leaves[0]) == []


def test_a_ticket_works_once_and_only_with_its_request_id(federation):
    branch = federation(1)
    ticket, other = ticket_of(branch.leaves[0]), ticket_of(branch.leaves[0])
    assert refusal_status(branch.url, ticket | {"request_id": other["request_id"]}) == 401
    with opened(branch.url, ticket):
        assert refusal_status(branch.url, ticket) == 401


def test_an_outlived_frame_has_reached_its_leaf_and_a_shutdown_says_1012(federation, stack):
    branch = federation(1)
    quick = {"FEDGROVE_PING_INTERVAL_S": "0.1", "FEDGROVE_PING_TIMEOUT_S": "8"}
    with ExitStack() as sockets:
        with Replica(stack, **quick) as replica:
            leaf = Leaf(branch.leaves[0].credentials | {"url": replica.url})
            socket = sockets.enter_context(opened(replica.url, ticket_of(leaf)))
            done = branch.send(ONE)["aggregation_id"]
            assert hear(socket) == ("aggregation_status", {"aggregation_id": done})
            eventually(lambda: sql(stack, "SELECT FROM receipts WHERE lane_id = $1", done))
        assert closing_code(socket) == 1012
    assert caught_up(branch, branch.leaves[0]) == []
