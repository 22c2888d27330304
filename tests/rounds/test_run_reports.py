"""What operators are told of uploads that count in no round, and how they change the quorum."""

import numpy as np
import pytest

from tests.support.federation import data, failure, in_parallel, npz
from tests.support.servers import sql
from tests.support.waiting import eventually

MODEL, DIVERGED = npz(np.ones(2)), npz(np.array([np.nan]))


def holdups(branch):
    found = branch.get("/run")["holdups"]
    return [(each["kind"], each["sites"]) for each in found if each["kind"] != "absent"]


def set_quorum(branch, quorum, **seen):
    return branch.http.put(f"{branch.path}/quorum", json={"files_per_aggregation": quorum, **seen})


def test_repeats_are_counted_in_one_entry_for_a_leaf_a_run_and_a_day(federation, stack):
    branch = federation(2)
    first, second = branch.leaves
    in_parallel(lambda leaf: failure(leaf.post(DIVERGED), 422), [first] * 7 + [second])

    def counts():
        return sorted((each["name"], each["count"]) for each in branch.get("/audit", type="upload"))

    assert counts() == [("site-0", 7), ("site-1", 1)]
    assert holdups(branch) == [("rejected", ["site-0", "site-1"])]
    sql(stack, "UPDATE audit SET at = at - interval '25 h' WHERE branch_id = $1", branch.id)
    failure(first.post(DIVERGED), 422)
    branch.set_run("stop")
    failure(first.post(MODEL), 409)
    branch.set_run("start")
    assert holdups(branch) == []
    failure(first.post(DIVERGED), 422)
    assert counts() == [("site-0", 1), ("site-0", 1), ("site-0", 7), ("site-1", 1)]


def test_a_rejection_is_recorded_whatever_it_quotes(federation):
    branch = federation(2)
    failure(branch.leaves[0].post(MODEL, fedgrove={"min_sites": {"\0\ud800": 1}}), 422)
    failure(branch.leaves[1].post(npz(**{"W" * 200: np.array([np.nan])})), 422)
    assert [sites for _, sites in holdups(branch)] == [["site-1"], ["site-0"]]


def test_a_site_that_starts_from_another_model_is_named(federation):
    branch = federation(2)
    data(branch.leaves[0].http.put("/start", json={"model": "a" * 64, "frozen": None}))
    told = failure(
        branch.leaves[1].http.put("/start", json={"model": "b" * 64, "frozen": None}), 409
    )
    (found,) = branch.get("/run")["holdups"]
    assert (found["sites"], found["cause"]) == (["site-1"], told["error"])


def test_an_upload_that_expires_is_named_and_one_that_is_taken_back_is_not(federation, stack):
    branch = federation(3)
    expiring, _ = (leaf.upload(MODEL) for leaf in branch.leaves[:2])
    data(branch.http.post(f"{branch.path}/leaves/{branch.leaves[1].id}/token"), 201)
    sql(stack, "UPDATE uploads SET expires_at = now() WHERE id = $1", expiring)
    assert eventually(lambda: holdups(branch)) == [("expired", ["site-0"])]


def test_the_quorum_is_changed_once_and_never_below_what_the_sites_allow(federation):
    branch = federation(4, round_deadline_s=500, min_files=4)
    cautious, *others = branch.leaves
    file_id = cautious.upload(MODEL, fedgrove={"min_sites": 3})
    others[0].upload(MODEL)
    assert branch.get("/run")["way_on"] is None
    for quorum in (1, 2):
        assert failure(set_quorum(branch, quorum), 409)["code"] == "too_few_sites"
    others[1].upload(MODEL)
    assert branch.get("/run")["way_on"] == {"without": ["site-3"], "quorum": 3}
    for seen in ({"was": 5}, {"run_number": 2}, {"rounds_closed": 1}):
        assert failure(set_quorum(branch, 3, **seen), 409)["code"] == "changed_meanwhile"
    for _ in range(2):
        assert "min_files" not in data(set_quorum(branch, 3, was=4, run_number=1))["service"]
    assert cautious.result(file_id)["layer_0"].tolist() == [1, 1]
    assert len(branch.get("/audit", type="branch.quorum_changed")) == 1
    assert data(set_quorum(branch, "all"))["service"]["files_per_aggregation"] == 4


def wait_an_hour(stack, branch):
    query = "UPDATE lanes SET opened_at = now() - interval '1 h' WHERE branch_id = $1"
    sql(stack, query, branch.id)


def test_going_on_is_offered_without_a_few_slow_sites_and_never_too_soon(federation, stack):
    branch = federation(5)
    for leaf in branch.leaves:
        data(leaf.http.get("/progress"))
    for leaf in branch.leaves[:2]:
        leaf.upload(MODEL)
    assert branch.get("/run")["way_on"] is None
    wait_an_hour(stack, branch)
    assert branch.get("/run")["way_on"] is None  # Most sites are still training.
    for leaf in branch.leaves[2:4]:
        leaf.upload(MODEL)
    assert branch.get("/run")["way_on"] == {"without": ["site-4"], "quorum": 4}


@pytest.mark.parametrize(
    ("service", "weightings", "why"),
    [
        ({"current": "trimmed-mean", "trim_fraction": 0.25}, [1, 1, 1], "cuts nothing"),
        ({}, [0, 1], "a quorum of 3 or more"),
    ],
)
def test_no_quorum_is_advised_or_taken_that_spoils_the_round(federation, service, weightings, why):
    branch = federation(len(weightings) + 1, **service)
    for leaf, weighting in zip(branch.leaves, weightings, strict=False):
        leaf.upload(npz(np.ones(2), weighting=weighting))
    assert branch.get("/run")["way_on"] is None
    assert why in failure(set_quorum(branch, len(weightings)), 409)["error"]


def test_a_run_to_which_no_site_comes_is_in_the_audit_log(federation, stack):
    branch = federation(2)
    sql(
        stack,
        "UPDATE events SET created_at = now() - interval '1 h' WHERE branch_id = $1",
        branch.id,
    )
    (entry,) = eventually(lambda: branch.get("/audit", type="round.held_up"))
    assert entry["headline"] == "site-0 and site-1 are not connected"


def test_a_deadline_that_a_sites_floor_holds_off_is_explained(federation, stack):
    branch = federation(3, round_deadline_s=100, min_files=2)
    branch.leaves[0].upload(MODEL, fedgrove={"min_sites": 3})
    branch.leaves[1].upload(MODEL)
    wait_an_hour(stack, branch)
    assert holdups(branch) == [("too_few", ["site-2"])]
    assert "at least 3 sites" in branch.get("/run")["holdups"][-1]["cause"]
