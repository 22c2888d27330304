"""A round of training combines only updates that were trained on the same model."""

import numpy as np
import pytest

from fedgrove import RunBlocked, RunConfig, StaleUpdateWarning, UploadDropped, presence
from tests.support.federation import failure, load, npz
from tests.support.servers import sql
from tests.support.waiting import eventually
from tests.training.sites import fedopt, model, values

SERVICES = [
    {"current": "average"},
    {"current": "median"},
    {"current": "maml", "meta_learning_rate": 1.0},
    fedopt("sgd", 1.0),
]


@pytest.mark.parametrize("service", SERVICES, ids=lambda service: service["current"])
def test_a_stopped_runs_model_does_not_enter_the_next_run(federation, meanwhile, service):
    branch = federation(2, **service)
    old, other = branch.clients()
    values([old, other], 100, 100)
    branch.set_run("stop")
    branch.set_run("start")
    fresh = meanwhile(branch.leaves[1].client().exchange, model(0), 1, timeout=60)
    for _ in range(2):
        with pytest.raises(UploadDropped, match=r"stopped; call latest\(\)"):
            old.exchange(model(100), 1, timeout=60)
    assert old.latest() is None
    assert old.exchange(model(2), 1, timeout=60) == fresh.result() == [1]


def test_a_stopped_runs_model_is_stale_once_the_next_run_has_one(federation, tmp_path):
    branch = federation(3, files_per_aggregation=2)
    old, first, second = branch.clients()
    values([old, first], 100, 100)
    branch.set_run("stop")
    branch.set_run("start")
    with pytest.raises(UploadDropped, match="stopped"):
        old.file_upload(old.save_weights(tmp_path / "old", 1, model(100)))
    first.latest()
    values([first, second], 1, 1)
    with pytest.warns(StaleUpdateWarning):
        assert old.exchange(model(100), 1, timeout=60) == [1]


@pytest.mark.parametrize("by_file", [False, True])
def test_a_script_that_is_run_again_from_zeros_is_left_out(federation, tmp_path, by_file):
    branch = federation(2)
    steady, earlier = branch.clients()
    for number in range(1, 4):
        values([steady, earlier], number, number)
    earlier.close()
    rerun = branch.leaves[1].client(output_dir=tmp_path)

    def send_zeros():
        if not by_file:
            return rerun.exchange(model(1), 1, timeout=60)[0]
        rerun.file_upload(rerun.save_weights(tmp_path / "update", 1, model(1)))
        with np.load(rerun.file_download(rerun.queue.get(timeout=60))) as result:
            return result["layer_0"]

    with pytest.warns(StaleUpdateWarning, match=r"must start from `latest\(\)`"):
        assert send_zeros() == 3
    assert values([steady, rerun], 4, 4) == 4


def test_a_script_that_runs_once_per_round_calls_latest(federation):
    (leaf,) = federation(1).leaves
    for number in range(1, 4):
        with leaf.client() as client:
            (weights,) = client.latest() or model(0)
            assert client.exchange([weights + 1], 1, timeout=60) == [number]


def test_newcomers_that_do_not_declare_a_basis_make_rounds_until_the_others_move_on(federation):
    branch = federation(8, files_per_aggregation=3)
    sent = [leaf.upload(npz(np.full(1, float(n)))) for n, leaf in enumerate(branch.leaves[:7])]
    assert [branch.leaves[n].result(sent[n])["layer_0"] for n in (0, 3)] == [1, 4]
    assert branch.leaves[6].status(sent[6]) == "waiting"

    onward = [leaf.upload(npz(np.full(1, 5.0))) for leaf in branch.leaves[3:5]]
    assert branch.leaves[6].status(sent[6]) == "stale"
    for behind in (branch.leaves[7], branch.leaves[1]):
        assert behind.status(behind.upload(npz(np.full(1, 99.0)))) == "stale"
    assert load(branch.leaves[6].http.get(f"/file/{sent[6]}/result").content)["layer_0"] == 4
    branch.leaves[6].upload(npz(np.full(1, 5.0)))
    assert branch.leaves[3].result(onward[0])["layer_0"] == 5
    assert [each["status"] for each in branch.get("/aggregations")] == ["complete"] * 3


def test_uploads_that_follow_a_refused_round_share_a_lane_with_those_that_do_not(federation, stack):
    branch = federation(2)
    first, second = branch.leaves
    branch.round(npz(np.ones(1)), npz(np.ones(1)))
    first.upload(npz(np.ones(1), weighting=0))
    lease = (
        "UPDATE lanes SET lease_id = id, lease_until = $2::text::timestamptz WHERE branch_id = $1"
    )
    sql(stack, lease, branch.id, "infinity")
    refused = second.upload(npz(np.ones(1), weighting=0))
    early = first.upload(npz(np.full(1, 2.0)))
    sql(stack, lease, branch.id, "now")
    assert second.outcome(refused)["status"] == "refused"
    branch.set_run("start")
    second.upload(npz(np.full(1, 4.0)))
    assert first.result(early)["layer_0"] == 3


def test_a_pause_makes_training_wait_and_a_stop_does_not(federation, meanwhile, tmp_path):
    branch = federation(1)
    (client,) = branch.clients()
    branch.set_run("pause")
    with pytest.raises(TimeoutError, match="an operator to start the run"):
        client.exchange(model(1), 1, timeout=0.3)
    with pytest.raises(RunBlocked):
        client.file_upload(client.save_weights(tmp_path / "update", 1, model(1)))
    with pytest.raises(RunBlocked):
        branch.clients(run_config=RunConfig(wait_for_run=False))[0].exchange(model(1), 1)

    waiting = meanwhile(client.exchange, model(1), 1, timeout=60)
    branch.set_run("start")
    assert waiting.result() == [1]

    branch.set_run("pause")
    waiting = meanwhile(client.exchange, model(2), 1, timeout=60)
    branch.set_run("stop")
    assert isinstance(waiting.exception(), RunBlocked)


def test_a_leaf_is_seen_while_it_trains(federation, operator, stack, monkeypatch):
    monkeypatch.setattr(presence, "_BEAT_S", 0.5)
    branch = federation(1)
    with branch.leaves[0].client():
        sql(stack, "UPDATE leaves SET last_seen_at = NULL WHERE branch_id = $1", branch.id)
        eventually(lambda: next(operator.leaves(branch.id)).connected)


def test_a_first_update_that_was_meant_for_a_stopped_run_is_left_out(federation):
    branch = federation(1)
    (client,) = branch.clients()
    assert client.latest() is None
    branch.set_run("stop")
    branch.set_run("start")
    with pytest.raises(UploadDropped, match="stopped"):
        client.exchange(model(100), 1, timeout=60)
    assert client.latest() is None
    assert values([client], 1) == 1


def test_a_newcomer_that_would_wait_for_ever_for_an_expired_model_is_told(federation, stack):
    branch = federation(2, files_per_aggregation="all")
    branch.round(npz(np.ones(1)), npz(np.ones(1)))
    sql(stack, "UPDATE lanes SET expires_at = now() WHERE branch_id = $1", branch.id)
    newcomer = branch.add_leaf("new")
    assert failure(newcomer.post(npz(np.zeros(1))), 409)["code"] == "model_expired"
    newcomer.upload(npz(np.zeros(1), weighting=0))
    assert branch.round(npz(np.full(1, 2.0)), npz(np.full(1, 2.0)))["layer_0"] == 2
