"""Sites that are slow, late or gone."""

import numpy as np
import pytest

from fedgrove import ResultExpired, RunConfig, ServerError, StaleUpdateWarning, UploadDropped
from tests.support.federation import data, in_parallel, npz
from tests.support.waiting import eventually
from tests.training.sites import fedopt, model, values


def late(client, value):
    with pytest.warns(StaleUpdateWarning, match="left out") as caught:
        result = client.exchange(model(value), 1000, timeout=60)
    assert caught[0].filename == __file__
    assert client.last_result.stale
    return float(result[0][0])


def missed(operator, branch):
    return {leaf.name: leaf.rounds_missed for leaf in operator.leaves(branch.id)}


def test_a_deadline_closes_the_round_without_the_straggler(federation, operator):
    branch = federation(3, round_deadline_s=0.3, min_files=2)
    first, second, slow = branch.clients()
    assert values([first, second], 1, 3) == 2
    (lane,) = operator.aggregations(branch.id)
    assert (lane.closed_at - lane.opened_at).total_seconds() >= 0.3
    assert late(slow, 100) == 2
    assert values([first, slow], 4, 6) == 5
    assert missed(operator, branch) == {"site-0": 0, "site-1": 1, "site-2": 1}


def test_a_deadline_waits_for_min_files_and_then_closes_at_once(federation):
    branch = federation(3, round_deadline_s=0.05, min_files=2)
    first, second, _ = branch.leaves
    file_id = first.upload(npz(*model(1)))
    assert data(first.http.get(f"/file/{file_id}?wait=0.6"))["status"] == "waiting"
    assert second.client().exchange(model(3), 1, timeout=60)[0] == 2


def test_a_full_round_does_not_wait_for_its_deadline(federation):
    assert values(federation(3, round_deadline_s=500, min_files=2).clients(), 1, 2, 6) == 3


def test_a_deadline_that_passes_in_a_pause_closes_the_round_at_the_start(federation, operator):
    branch = federation(3)
    sent = [leaf.upload(npz(np.ones(1))) for leaf in branch.leaves[:2]]
    branch.set_run("pause")
    operator.pace(branch.id, round_deadline_s=0.01, min_files=2)
    assert data(branch.leaves[0].http.get(f"/file/{sent[0]}?wait=0.6"))["uploaded"] == 2
    branch.set_run("start")
    assert branch.leaves[0].result(sent[0]) == {"layer_0": 1}


def test_a_stale_update_gets_the_newest_model_and_joins_no_round(federation, operator):
    branch = federation(3, files_per_aggregation=2)
    first, second, slow = branch.clients()
    values([first, slow], 0, 0)
    second.latest()
    values([first, second], 1, 1)
    values([first, second], 2, 2)
    assert late(slow, 100) == 2
    assert slow.last_result.round == 3
    assert not any(leaf.uploaded for leaf in operator.leaves(branch.id))
    assert values([first, slow], 3, 5) == 4


def test_a_stale_file_is_followed_by_the_newest_result_alone(federation, tmp_path):
    branch = federation(3, files_per_aggregation=2)
    first, second, slow = branch.clients(output_dir=tmp_path)
    values([first, second], 0, 0)
    slow.file_download(slow.queue.get(timeout=60))
    values([first, second], 1, 1)
    values([first, second], 2, 2)
    with pytest.warns(StaleUpdateWarning):
        slow.file_upload(slow.save_weights(tmp_path / "update", 1, model(100)))
    with np.load(slow.file_download(slow.queue.get(timeout=60))) as result:
        assert result["layer_0"] == 2
    assert slow.queue.empty()


def test_an_update_from_before_the_first_result_is_stale_after_it(federation):
    first, second, slow = federation(3, files_per_aggregation=2).clients()
    assert slow.latest() is None
    values([first, second], 1, 3)
    assert late(slow, 100) == 2


@pytest.mark.filterwarnings("ignore::fedgrove.StaleUpdateWarning")
def test_leaves_that_race_never_mix_two_generations(federation):
    """Each adds 1 to what it was given, so round n is n only if no older update is in it."""

    def train(client):
        weights, seen = client.latest() or model(0), []
        while not client.last_result or client.last_result.round < 12:
            weights = client.exchange([weights[0] + 1], 1, timeout=60)
            seen.append((client.last_result.round, float(weights[0][0])))
        return seen

    seen = in_parallel(train, federation(5, files_per_aggregation=2).clients())
    assert {pair for each in seen for pair in each} == {(n, n) for n in range(1, 13)}


def test_a_leaf_that_restarts_carries_on_from_the_latest_result(federation):
    branch = federation(2)
    first, second = branch.clients()
    values([first, second], 1, 1)
    values([first, second], 2, 4)
    restarted = branch.leaves[1].client()
    (weights,) = restarted.latest()
    assert (weights, restarted.last_result.round, weights.flags.writeable) == (3, 2, True)
    assert values([first, restarted], 4, 6) == 5
    assert restarted.queue.empty()


def test_a_leaf_is_told_that_the_latest_result_is_gone_and_can_wait(
    federation, operator, patient_sdk
):
    branch = federation(3, files_per_aggregation=2)
    first, second, newcomer = branch.leaves
    operator.delete_result(branch.id, branch.send(*[npz(np.ones(1))] * 2)["aggregation_id"])
    client = newcomer.client()
    with pytest.raises(ResultExpired, match="wait for the next"):
        client.latest()
    with pytest.raises(TimeoutError, match="the next result"):
        client.latest(wait=True, timeout=0.1)
    steps = [
        lambda: client.latest(wait=True, timeout=60),
        lambda: [leaf.upload(npz(np.full(1, 7.0))) for leaf in (first, second)],
    ]
    assert in_parallel(lambda step: step(), steps)[0] == [7]


def test_a_leaf_that_missed_a_deleted_result_catches_up_without_a_say(federation, operator):
    branch = federation(3)
    first, _, behind = clients = branch.clients()
    values(clients, 1, 1, 1)
    operator.delete_result(branch.id, branch.send(*[npz(*model(2))] * 3)["aggregation_id"])
    with pytest.raises(UploadDropped, match="expired"):
        behind.exchange(model(100), 1, timeout=60)
    for leaf in branch.leaves[:2]:
        leaf.upload(npz(*model(3)))
    assert behind.exchange(model(100), 0, timeout=60) == [3]
    with pytest.warns(StaleUpdateWarning):
        assert first.exchange(model(100), 0, timeout=60) == [3]


def test_a_site_that_never_makes_it_is_noticed(federation, cli):
    branch = federation(3, files_per_aggregation=2)
    clients = [leaf.client() for leaf in branch.leaves[:2]]
    for _ in range(3):
        values(clients, 1, 1)
    branch.add_leaf("newcomer")
    rows = cli.json("leaf", "list", branch.name)
    found = {row["name"]: (bool(row["last_seen_at"]), row["rounds_missed"]) for row in rows}
    assert found == {
        "site-0": (True, 0),
        "site-1": (True, 0),
        "site-2": (False, 3),
        "newcomer": (False, 0),
    }


def test_the_run_and_its_momentum_survive_a_site_that_leaves(federation, operator, cli):
    branch = federation(3, **fedopt("sgd", 1.0, momentum=0.5))
    clients = branch.clients(run_config=RunConfig(wait_for_run=True))
    values(clients, 10, 10, 10)
    assert values(clients, 9, 9, 9) == 9

    def lower_the_quorum():
        eventually(lambda: sum(leaf.uploaded for leaf in operator.leaves(branch.id)) == 2)
        assert "pause first" in cli.error("branch", "configure", branch.name, "--quorum=2")
        operator.set_run(branch.id, "pause")
        cli("branch", "configure", branch.name, "--quorum=2")
        operator.set_run(branch.id, "start")

    def train(client):
        return client.exchange(model(8), 1, timeout=120)[0]

    steps = [lambda: train(clients[0]), lambda: train(clients[1]), lower_the_quorum]
    assert in_parallel(lambda step: step(), steps)[:2] == [7.5, 7.5]
    assert (clients[0].last_result.run_number, clients[0].last_result.round) == (1, 3)
    (entry,) = operator.audit(branch.id, "branch.pacing_changed")
    assert entry.operator_id
    assert entry.service["files_per_aggregation"] == 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"files_per_aggregation": 2}, "min_files must not be above"),
        ({"files_per_aggregation": None}, "files_per_aggregation"),
        ({"round_deadline_s": None}, "both or neither"),
        ({"input_expiry_time_s": 5}, "below input_expiry_time_s"),
        ({"current": "median"}, "current"),
    ],
)
def test_a_pause_allows_only_valid_pacing(federation, operator, settings, message):
    branch = federation(4, round_deadline_s=10, min_files=3)
    branch.set_run("pause")
    before = operator.branch(branch.id)
    with pytest.raises(ServerError, match=message) as refusal:
        operator.pace(branch.id, **settings)
    assert refusal.value.status == 422
    assert operator.branch(branch.id) == before


def test_other_settings_need_a_stop(federation, operator, cli):
    branch = federation(3, round_deadline_s=10, min_files=2, **fedopt("adam", 0.1))
    branch.set_run("pause")
    change = "branch", "configure", branch.name, "--service=trimmed-mean", "--set=trim_fraction=0.2"
    assert "stop it first" in cli.error(*change)
    branch.set_run("stop")
    assert cli.json(*change, "--no-deadline")["service"] == {
        "current": "trimmed-mean",
        "trim_fraction": 0.2,
        "files_per_aggregation": 3,
        "input_expiry_time_s": 600,
        "results_expiry_time_s": 600,
    }
