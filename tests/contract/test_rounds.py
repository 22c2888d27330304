"""Lanes, runs and refusals."""

import numpy as np
import pytest

from tests.support.federation import data, failure, in_parallel, load, npz
from tests.support.servers import objects, sql
from tests.support.waiting import eventually

ONE, THREE = npz(np.ones(3)), npz(np.full(3, 3.0))


def test_only_a_stop_of_a_live_run_advances_its_number(federation):
    branch = federation(1, start=False)
    seen = data(branch.leaves[0].http.get(f"/run/{branch.id}"))
    assert seen == {"run_status": "stop", "run_number": 1}
    steps = ["stop", "start", "start", "pause", "start", "stop", "stop", "start", "pause", "stop"]
    numbers = [branch.set_run(status)["run_number"] for status in steps]
    assert numbers == [1, 1, 1, 1, 1, 2, 2, 2, 2, 3]


def test_a_pause_keeps_the_open_lane(federation):
    branch = federation(2)
    waiting = branch.leaves[0].upload(ONE)
    branch.set_run("pause")
    assert branch.leaves[0].status(waiting) == "waiting"
    branch.set_run("start")
    branch.leaves[1].upload(THREE)
    assert branch.leaves[0].result(waiting)["layer_0"].tolist() == [2, 2, 2]


def test_a_stop_voids_the_lane_purges_its_uploads_and_keeps_results(federation, stack):
    branch = federation(2)
    leaf, other = branch.leaves
    done = branch.send(ONE, THREE)["aggregation_id"]
    waiting = leaf.upload(npz(np.full(3, 99.0)))
    assert waiting in objects(stack)
    branch.set_run("stop")
    assert leaf.status(waiting) == "dropped"
    eventually(lambda: waiting not in objects(stack))
    assert load(leaf.download(done))["layer_0"].tolist() == [2, 2, 2]

    branch.set_run("start")
    fresh = other.upload(THREE)
    assert other.status(fresh) == "waiting"
    leaf.upload(THREE)
    assert other.result(fresh)["layer_0"].tolist() == [3, 3, 3]
    assert [row["run_number"] for row in branch.get("/aggregations")] == [2, 1]


def test_a_stop_voids_a_lane_that_has_closed_and_not_been_combined(federation, stack):
    branch = federation(2)
    waiting = branch.leaves[0].upload(ONE)
    # As if a worker held it: no other takes the lane when it closes.
    hold = "UPDATE lanes SET lease_id = id, lease_until = 'infinity' WHERE branch_id = $1"
    sql(stack, hold, branch.id)
    branch.leaves[1].upload(THREE)
    assert branch.leaves[0].status(waiting) == "pending"
    branch.set_run("stop")
    assert branch.leaves[0].status(waiting) == "dropped"
    (lane,) = branch.get("/aggregations")
    assert lane["status"] == "voided"
    failure(branch.leaves[0].http.get(f"/file/download/{lane['id']}"), 404)


def test_an_upload_is_deleted_once_its_round_is_over(federation, stack):
    leaf = federation(1).leaves[0]
    file_id = leaf.upload(ONE)
    leaf.result(file_id)
    eventually(lambda: file_id not in objects(stack))
    assert leaf.result(file_id)["layer_0"].tolist() == [1, 1, 1]


def test_fifty_leaves_at_once_are_each_in_exactly_one_result(federation):
    branch = federation(50, files_per_aggregation=5)

    def take_part(leaf, marker):
        return leaf.result(leaf.upload(npz(marker)))["layer_0"]

    results = in_parallel(take_part, branch.leaves, 5 * np.eye(50))
    assert all(result[index] == 1 for index, result in enumerate(results))
    distinct = np.unique(results, axis=0)
    assert distinct.sum(axis=1).tolist() == [5] * 10
    assert distinct.sum(axis=0).tolist() == [1] * 50
    assert [row["round"] for row in branch.get("/aggregations")] == list(range(10, 0, -1))


def test_branches_do_not_see_each_other(federation):
    ours, theirs = federation(2), federation(2)
    waiting = theirs.leaves[0].upload(npz(np.full(3, 99.0)))
    done = ours.send(ONE, THREE)["aggregation_id"]
    assert load(ours.leaves[0].download(done))["layer_0"].tolist() == [2, 2, 2]
    ours.set_run("stop")
    stranger = theirs.leaves[0]
    assert stranger.status(waiting) == "waiting"
    for path in ("/run/", "/config/branch/"):
        failure(stranger.http.get(path + ours.id), 404)
    for path in ("/file/download/", "/result/"):
        failure(stranger.http.get(path + done), 404)


SECRET = 73219.0
REFUSALS = {
    "field_missing": (npz(a=[SECRET], b=[1.0, 2.0]), npz(b=[1]), ["a"]),
    "shape_mismatch": (npz(a=[SECRET], b=[1.0]), npz(a=[1.0, 2.0], b=[1]), ["a"]),
    "dtype_mismatch": (npz(a=[SECRET], weighting=0), npz(a=[1], weighting=0), ["a"]),
    "zero_weighting": (npz(a=[SECRET], weighting=0), npz(a=[1.0], weighting=0), ["a"]),
    "unsupported_operation": (npz(a=[SECRET], b="x"), npz(a=[1.0], b="x"), ["b"]),
    "non_finite": (npz(a=[SECRET], b=[np.inf]), npz(a=[1.0], b=[1.0]), ["b"]),
}


@pytest.mark.parametrize("reason", REFUSALS)
def test_what_shows_only_across_files_refuses_the_round(federation, reason):
    *archives, fields = REFUSALS[reason]
    branch = federation(2)
    outcome = branch.send(*archives)
    assert (outcome["status"], outcome["refusal"]["reason"]) == ("refused", reason)
    assert outcome["refusal"]["fields"] == fields
    assert branch.get()["run_status"] == "pause"
    entry = branch.get("/audit")[0]
    assert entry["type"] == "aggregator.schema_validation.failed"
    assert (entry["reason"], entry["fields"]) == (reason, fields)
    assert set() < set(entry["leaves"]) <= {leaf.id for leaf in branch.leaves}
    assert "73219" not in entry["message"] + str(outcome["refusal"])
    failure(branch.leaves[0].http.get(f"/file/download/{outcome['aggregation_id']}"), 404)

    assert branch.set_run("start")["run_number"] == 1
    assert branch.round(ONE, THREE)["layer_0"].tolist() == [2, 2, 2]
