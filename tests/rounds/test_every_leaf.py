"""A quorum that is left out means every leaf."""

import uuid

import numpy as np
import pytest

from fedgrove import ServerError
from tests.support.federation import data, failure, npz
from tests.training.sites import repace

ONE = npz(np.ones(1))


def quorum(branch):
    service = branch.get()["service"]
    return service["files_per_aggregation"], service.get("every_leaf", False)


def test_the_quorum_follows_the_leaves_even_in_mid_round(federation, operator):
    branch = federation(2, files_per_aggregation="all")
    first, second = branch.leaves
    waiting = first.upload(ONE)
    third = branch.add_leaf("third")
    second.upload(npz(np.full(1, 3.0)))
    assert (first.status(waiting), quorum(branch)) == ("waiting", (3, True))
    operator.revoke_leaf(branch.id, third.id)
    assert first.result(waiting)["layer_0"] == 2
    operator.rotate_leaf(branch.id, third.id)
    assert quorum(branch) == (3, True)


def test_a_site_that_finds_itself_alone_waits(federation, operator):
    branch = federation(0, files_per_aggregation="all")
    first = branch.add_leaf("first")
    waiting = first.upload(ONE)
    operator.delete_leaf(branch.id, branch.add_leaf("second").id)
    assert (first.status(waiting), quorum(branch)) == ("waiting", (2, True))


def test_a_run_that_begins_with_one_leaf_is_alone_only_until_another_joins(federation, operator):
    branch = federation(1, files_per_aggregation="all")
    assert branch.round(ONE)["layer_0"] == 1
    operator.delete_leaf(branch.id, branch.add_leaf("second").id)
    assert quorum(branch) == (2, True)
    branch.set_run("stop")
    branch.set_run("start")
    assert quorum(branch) == (2, True)


def test_a_number_ends_it_and_other_changes_do_not(federation, operator):
    branch = federation(3, files_per_aggregation="all", round_deadline_s=5, min_files=3)
    repace(operator, branch, results_expiry_time_s=900)
    assert quorum(branch) == (3, True)
    repace(operator, branch, files_per_aggregation=4)
    assert quorum(branch) == (4, False)
    repace(operator, branch, files_per_aggregation="all")
    branch.set_run("stop")
    service = branch.get()["service"]
    assert operator.configure(branch.id, service).service.every_leaf
    with pytest.raises(ServerError, match="every_leaf overrides"):
        operator.configure(branch.id, service | {"files_per_aggregation": 5})


def test_it_stays_required_over_http(federation):
    branch = federation(1, start=False)
    del branch.service["files_per_aggregation"]
    refusal = failure(
        branch.http.put(f"{branch.path}/config", json={"service": branch.service}), 422
    )
    assert "files_per_aggregation" in refusal["error"]
    assert data(branch.leaves[0].http.get(f"/config/branch/{branch.id}"))["service"]


def test_the_command_line_leaves_it_out(cli, operator):
    name = f"study-{uuid.uuid4().hex[:8]}"
    cli("branch", "create", name, "--tree", name)
    cli("leaf", "create", name, "north", "south", "west")

    def configured(*options):
        service = cli.json("branch", "configure", name, *options)["service"]
        return service["files_per_aggregation"], "every_leaf" in service

    assert configured("--service=median") == (3, True)
    assert configured("--service=average", "--quorum=2") == (2, False)
    assert configured("--quorum=ALL") == (3, True)
    assert "whole number or the word all" in cli.error("branch", "configure", name, "--quorum=2.5")


def test_a_branch_that_cannot_be_created_leaves_no_tree(cli, operator):
    name = f"study-{uuid.uuid4().hex[:8]}"
    assert "meta_learning_rate" in cli.error(
        "branch", "create", name, "--tree", name, "--service=maml"
    )
    assert name not in {tree.name for tree in operator.trees()}
