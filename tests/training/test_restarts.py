"""What becomes of the first update of a program that starts in mid-run without `latest()`."""

import json
import subprocess
import sys
from contextlib import suppress

import pytest

from fedgrove import StaleUpdateWarning, presence
from tests.support.servers import sql
from tests.support.waiting import eventually
from tests.training.sites import model, values

PROGRAM = """
import json, os, sys, fedgrove, numpy
client = fedgrove.Client(json.loads(sys.argv[1]))
def train(): client.exchange([numpy.ones(1, "float32")], 1, timeout=60)
"""


def run(leaf, ending):
    command = [sys.executable, "-c", PROGRAM + ending, json.dumps(leaf.credentials)]
    subprocess.run(command, check=False, timeout=120)


def left_out(client):
    with pytest.warns(StaleUpdateWarning, match=r"restarted in mid-run.*latest\(\)"):
        return client.exchange(model(100), 1, timeout=60)


@pytest.mark.parametrize(
    "ending",
    [
        "train(); os.kill(os.getpid(), 9)",
        "train(); raise MemoryError",
        "with client: train(); raise KeyboardInterrupt",
        "with client: train(); sys.exit(1)",
    ],
)
def test_after_a_program_died_the_next_gets_the_model_and_no_say(federation, ending):
    (leaf,) = federation(1).leaves
    run(leaf, ending)
    restarted = leaf.client()
    assert left_out(restarted) == [1]
    assert values([restarted], 2) == 2
    assert restarted.last_result.round == 2


@pytest.mark.parametrize("ending", ["train()", "with client: train(); sys.exit(0)"])
def test_a_script_that_runs_once_per_round_is_in_every_round(federation, ending):
    (leaf,) = federation(1).leaves
    run(leaf, ending)
    run(leaf, ending)
    client = leaf.client()
    assert values([client], 3) == 3
    assert client.last_result.round == 3


def test_a_new_client_carries_on_from_another_of_its_process_unless_that_failed(federation):
    (leaf,) = federation(1).leaves
    still_open = leaf.client()
    values([still_open], 1)
    with suppress(KeyboardInterrupt), leaf.client() as interrupted:
        assert values([interrupted], 2) == 2
        raise KeyboardInterrupt
    with leaf.client() as client:
        assert left_out(client) == [2]
    assert values([leaf.client()], 3) == 3


def test_a_leaf_that_was_not_in_the_last_round_cannot_have_trained_on_it(federation):
    branch = federation(3, files_per_aggregation=2)
    first, second = (leaf.client() for leaf in branch.leaves[:2])
    values([first, second], 1, 3)
    newcomer = branch.leaves[2].client()
    assert left_out(newcomer) == [2]
    assert values([first, newcomer], 4, 6) == 5


def test_analytics_and_a_new_run_take_any_first_upload(federation):
    branch = federation(
        2, files_per_aggregation=1, current="per-field", field_primitives={"n": "sum"}
    )
    for count, leaf in enumerate(branch.leaves):
        assert leaf.client().exchange({"n": [count]}, 1, timeout=60)["n"] == count
    branch = federation(1)
    run(branch.leaves[0], "train(); os._exit(1)")
    branch.set_run("stop")
    branch.set_run("start")
    assert values(branch.clients(), 5) == 5


def test_a_leaf_is_seen_while_it_trains(federation, operator, stack, monkeypatch):
    monkeypatch.setattr(presence, "_BEAT_S", 0.5)
    branch = federation(1)
    with branch.leaves[0].client():
        sql(stack, "UPDATE leaves SET last_seen_at = NULL WHERE branch_id = $1", branch.id)
        eventually(lambda: next(operator.leaves(branch.id)).connected)
