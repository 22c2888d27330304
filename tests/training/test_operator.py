"""What an operator can read of a run, from the SDK and the command line."""

import numpy as np
import pytest

from fedgrove import InvalidInput, ResultExpired, ServerError
from tests.support.federation import failure, npz
from tests.support.waiting import eventually
from tests.training.sites import together, values


def test_any_unexpired_result_can_be_downloaded(federation, operator, cli, tmp_path):
    branch = federation(2)
    clients = branch.clients()
    values(clients, 1, 3)
    branch.set_run("stop")
    branch.set_run("start")
    assert [client.latest() for client in clients] == [None, None]
    together(clients, [{"w": np.float32(4)}, {"w": np.float32(6)}])
    branch.send(npz(w=np.float32(0), weighting=0), npz(w=np.float32(0), weighting=0))
    refused, new, old = cli.json("result", "list", branch.name)
    assert [(each["run_number"], each["round"]) for each in (new, old)] == [(2, 1), (1, 1)]
    assert operator.result(branch.id, old["id"]) == [2]
    assert operator.result(branch.id, new["id"]) == {"w": 5}
    with pytest.raises(ServerError, match="refused, and has no result"):
        operator.result(branch.id, refused["id"])

    cli("result", "download", branch.name)
    cli("result", "download", branch.name, old["id"], "--out", "models/first.npz")
    assert dict(np.load(tmp_path / f"{new['id']}.npz")) == {"w": 5}
    assert dict(np.load(tmp_path / "models/first.npz")) == {"layer_0": 2}


def test_an_expired_or_foreign_result_is_explained_and_spares_the_file(
    federation, operator, tmp_path
):
    branch = federation(1, results_expiry_time_s=1)
    result_id = branch.send(npz(np.ones(1)))["aggregation_id"]
    (path := tmp_path / "model.npz").write_text("precious")
    with pytest.raises(ServerError, match="no such aggregation"):
        operator.download(federation(1).id, result_id, path)
    branch.send(npz(np.ones(1)))  # The last model would be kept.
    eventually(lambda: operator.aggregation(branch.id, result_id).status == "expired")
    with pytest.raises(ResultExpired):
        operator.download(branch.id, result_id, path)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [
        ("model.npz", "precious")
    ]


def test_metrics_are_read_by_round(federation, operator, cli):
    branch = federation(2)
    clients, results = branch.clients(), []
    clients[0].send_performance_metrics(None, '{"loss": 9}', "non-federated")
    for loss in (np.float32(0.5), np.nan):
        values(clients, 1, 1)
        results.append(clients[0].last_result.aggregation_id)
        for client in clients:
            client.send_performance_metrics(results[-1], {"loss": loss})
    found = [(each.round, each.leaf_name, each.data) for each in operator.metrics(branch.id)]
    assert found == [
        (2, "site-1", {"loss": None}),
        (2, "site-0", {"loss": None}),
        (1, "site-1", {"loss": 0.5}),
        (1, "site-0", {"loss": 0.5}),
        (None, "site-0", {"loss": 9}),
    ]
    assert [each.round for each in operator.metrics(branch.id, results[0])] == [1, 1]
    table = cli("result", "metrics", branch.name, "--round=1").splitlines()
    assert [" ".join(line.split()) for line in table[2:]] == [
        f'1 1 {name} test {{"loss": 0.5}}' for name in ("site-1", "site-0")
    ]
    assert "no round 3 yet" in cli.error("result", "download", branch.name, "--round=3")
    failure(branch.leaves[0].http.get(f"{branch.path}/metrics"), 401)


def test_a_list_longer_than_a_page_is_read_whole(federation, operator):
    branch = federation(1)
    (client,) = branch.clients()
    for epoch in range(201):
        client.send_performance_metrics(None, {"epoch": epoch}, "non-federated")
    assert [each.data["epoch"] for each in operator.metrics(branch.id)] == [*range(201)][::-1]


def test_a_report_that_cannot_be_kept_is_explained(federation):
    (client,) = federation(1).clients()
    with pytest.raises(ServerError, match="no such aggregation"):
        client.send_performance_metrics("round-1", {"loss": 1})
    with pytest.raises(ServerError, match="must be a string of JSON"):
        client.send_performance_metrics(None, "loss=1", "non-federated")
    with pytest.raises(InvalidInput, match="type set"):
        client.send_performance_metrics(None, {"classes": {1, 2}}, "non-federated")
