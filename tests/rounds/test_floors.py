"""No result gives one site's values away."""

import json

import numpy as np
import pytest

from fedgrove import InvalidInput, RoundRefused, UploadRejected
from tests.support.federation import data, npz
from tests.training.sites import fedopt, model, repace, together, values

SECRET, ONE = npz(np.full(1, 73219.0)), npz(np.ones(1))
NO_SAY = npz(np.ones(1), weighting=0)


@pytest.mark.parametrize(
    "service", [{}, {"current": "per-field", "field_primitives": {"layer_0": "sum"}}]
)
def test_lowering_the_quorum_to_1_does_not_publish_an_upload(federation, operator, service):
    branch = federation(3, **service)
    leaf = branch.leaves[0]
    waiting = leaf.upload(SECRET)
    repace(operator, branch, files_per_aggregation=1)
    assert leaf.outcome(waiting)["refusal"]["reason"] == "too_few_sites"
    branch.set_run("start")
    assert branch.refusal(SECRET)["reason"] == "too_few_sites"
    assert "73219" not in json.dumps(branch.get("/audit"))


def test_a_run_that_began_with_one_site_protects_uploads_made_for_more(federation, operator):
    branch = federation(2, files_per_aggregation=1)
    repace(operator, branch, files_per_aggregation=2)
    waiting = branch.leaves[0].upload(SECRET)
    repace(operator, branch, files_per_aggregation=1)
    assert branch.leaves[0].outcome(waiting)["status"] == "refused"


def test_a_deadline_waits_for_a_second_site_that_counts(federation):
    branch = federation(5, round_deadline_s=0.05, min_files=2)
    first, second, third = branch.leaves[:3]
    waiting = first.upload(SECRET)
    second.upload(NO_SAY)
    assert data(first.http.get(f"/file/{waiting}?wait=1"))["status"] == "waiting"
    third.upload(ONE)
    assert first.result(waiting)["layer_0"] == 36610
    assert branch.get("/aggregations")[0]["sites"] == 2


@pytest.mark.parametrize(
    "service",
    [
        {},
        {"current": "median"},
        fedopt("adam", 0.1),
        {"current": "per-field", "field_primitives": {"layer_0": "weighted_mean"}},
    ],
)
def test_a_full_round_in_which_one_site_counts_is_refused(federation, service):
    branch = federation(2, **service)
    assert branch.refusal(SECRET, NO_SAY)["reason"] == "too_few_sites"
    assert branch.get()["run_status"] == "pause"


def test_fedopt_repeats_its_model_when_one_site_counts(federation):
    clients = federation(2, **fedopt("sgd", 1.0)).clients()
    values(clients, 1, 3)
    assert together(clients, [model(73219), model(0)], [1, 0]) == [2]
    assert (clients[0].last_result.skipped, clients[0].last_result.sites) == (True, 0)


def test_a_sites_own_floor_holds_off_a_deadline(federation, meanwhile):
    branch = federation(4, round_deadline_s=0.05, min_files=2)
    careful = branch.leaves[0].client(min_sites=3)
    result = meanwhile(careful.exchange, [np.full(1, 4.0)], 1, timeout=60)
    branch.await_uploads(1)
    waiting = branch.leaves[1].upload(ONE)
    assert data(branch.leaves[1].http.get(f"/file/{waiting}?wait=1"))["status"] == "waiting"
    branch.leaves[2].upload(ONE)
    assert (result.result(), careful.last_result.sites) == ([2], 3)


def test_a_sites_own_floor_outranks_the_operator(per_field, operator, meanwhile):
    branch = per_field(3)
    careful, other = branch.leaves[0].client(min_sites=3), branch.leaves[1].client()
    calls = [meanwhile(client.sum, {"n": 1}, timeout=60) for client in (careful, other)]
    branch.await_uploads(2)
    repace(operator, branch, files_per_aggregation=2)
    for call in calls:
        with pytest.raises(RoundRefused, match="too_few_sites"):
            call.result()
    branch.set_run("start")
    with pytest.raises(UploadRejected, match="min_sites is 3"):
        careful.sum({"n": 1})
    assert branch.get()["run_status"] == "start"


@pytest.mark.parametrize("floor", [0, 2.5, "3", 10**6])
def test_a_floor_must_be_a_number_of_sites(federation, floor):
    with pytest.raises(InvalidInput, match="min_sites"):
        federation(1).clients(min_sites=floor)


@pytest.mark.parametrize("deleted", ["tree", "branch", "leaf"])
def test_a_deletion_erases_the_values_that_a_refusal_quoted(per_field, operator, deleted):
    branch = per_field(code="must_match")
    assert "73219" in branch.refusal(npz(code=[73219]), npz(code=[1]))["message"]
    match deleted:
        case "tree":
            operator.delete_tree(branch.tree_id)
        case "branch":
            operator.delete_branch(branch.id)
        case "leaf":
            operator.delete_leaf(branch.id, branch.leaves[0].id)
    (entry,) = [e for e in operator.server_audit("aggregator") if str(e.branch_id) == branch.id]
    assert (entry.reason, entry.fields) == ("must_match", ["code"])
    assert "73219" not in entry.model_dump_json()
