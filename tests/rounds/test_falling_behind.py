"""A slow site of the published client holds nobody back, and is told of the newest result."""

import json
import threading

import numpy as np
import pytest

from tests.support.federation import in_parallel, load, npz
from tests.support.sockets import opened, ticket_of
from tests.support.waiting import eventually


def told(socket):
    frame = json.loads(socket.recv(30))
    return frame["body"].get("aggregation_id") or frame["body"]["run_status"]


def advance(branch, rounds):
    """Let the first two leaves make rounds, and return the last one's id."""
    for _ in range(rounds):
        outcome = branch.send(npz(np.ones(1)), npz(np.ones(1)))
    return outcome["aggregation_id"]


@pytest.mark.parametrize(
    "pacing", [{"files_per_aggregation": 2}, {"round_deadline_s": 0.02, "min_files": 2}]
)
def test_the_model_rises_by_1_a_round_and_the_slow_site_catches_up(
    federation, published, tmp_path, pacing
):
    branch, rounds, over = federation(3, **pacing), 16, threading.Event()

    def step(client, index, value):
        update = [np.full(1, value + 1.0)]
        client.file_upload(client.save_weights(str(tmp_path / f"{index}.npz"), 1, update))
        with np.load(client.file_download(client.queue.get(timeout=60))) as result:
            return result["layer_0"][0]

    def site(index, leaf):
        value, seen = 0, []
        with published(leaf) as client:
            while value < rounds:
                if index == 2:  # It trains for five of the others' rounds.
                    due = min(5 * len(seen) + 5, rounds)
                    eventually(
                        lambda due=due: over.is_set() or len(branch.get("/aggregations")) >= due
                    )
                seen.append(value := step(client, index, value))
        over.set()
        return seen

    seen = in_parallel(site, range(3), branch.leaves)
    for each in branch.get("/aggregations"):
        if each["status"] == "complete":
            assert load(branch.leaves[0].download(each["id"]))["layer_0"] == each["round"]
    assert len(seen[2]) <= 6


def test_a_leaf_with_an_unread_result_is_next_told_of_the_newest(federation):
    branch = federation(3, files_per_aggregation=2)
    slow = branch.leaves[2]
    slow.download(advance(branch, 1))
    with opened(branch.url, ticket_of(slow)) as socket:
        unread = advance(branch, 1)
        assert told(socket) == unread
        newest = advance(branch, 4)
        slow.download(unread)
        assert told(socket) == newest
        branch.set_run("pause")
        assert told(socket) == "pause"


def test_a_leaf_that_only_listens_hears_of_the_newest(federation):
    branch = federation(3, files_per_aggregation=2)
    with opened(branch.url, ticket_of(branch.leaves[2])) as socket:
        for _ in range(3):
            newest = advance(branch, 1)
            assert told(socket) == newest


def test_a_restarted_leaf_whose_upload_is_stale_is_told_of_the_newest_once(federation):
    branch = federation(3, files_per_aggregation=2)
    restarted = branch.leaves[2]
    newest = advance(branch, 3)
    with opened(branch.url, ticket_of(restarted)) as socket:
        assert restarted.status(restarted.upload(npz(np.zeros(1)))) == "stale"
        assert told(socket) == newest
        restarted.download(newest)
        waiting = restarted.upload(npz(np.full(1, 3.0)))
        branch.leaves[0].upload(npz(np.ones(1)))
        assert told(socket) == restarted.outcome(waiting)["aggregation_id"]


def test_a_result_that_was_held_back_is_not_announced_in_the_next_run(federation):
    branch = federation(3, files_per_aggregation=2)
    slow = branch.leaves[2]
    slow.download(advance(branch, 1))
    with opened(branch.url, ticket_of(slow)) as socket:
        unread = advance(branch, 1)
        assert told(socket) == unread
        advance(branch, 1)
        branch.set_run("stop")
        assert told(socket) == "stop"
        slow.download(unread)
        for status in ("start", "pause"):
            branch.set_run(status)
            assert told(socket) == status


def test_a_newcomer_that_takes_another_round_for_its_own_is_left_out(federation):
    branch = federation(4, files_per_aggregation=2)
    other = advance(branch, 1)
    third, fourth = branch.leaves[2:]
    third.upload(npz(np.ones(1)))
    own = fourth.outcome(fourth.upload(npz(np.ones(1))))["aggregation_id"]
    third.download(other)
    assert third.status(third.upload(npz(np.ones(1)))) == "stale"
    third.download(own)
    assert third.status(third.upload(npz(np.ones(1)))) == "waiting"
