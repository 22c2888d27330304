import pickle
import queue
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fedgrove
from fedgrove import RunConfig
from tests.support.federation import in_parallel, npz
from tests.support.waiting import eventually


def test_a_list_comes_back_as_writable_layers_in_order(federation):
    def model(value):
        return [np.full((2, index), value + index, np.float32) for index in range(12)]

    clients = federation(2).clients()
    for result in in_parallel(fedgrove.Client.exchange, clients, [model(0), model(4)], [1, 3]):
        for layer, expected in zip(result, model(3), strict=True):
            assert_array_equal(layer, expected, strict=True)
            assert layer.flags.writeable
            assert layer.flags.aligned


def test_a_dict_keeps_its_names_and_order_however_its_arrays_are_laid_out(federation):
    grid = np.arange(1_200_000.0).reshape(3, 500, 800)
    sent = {
        "z/é.weight": grid.T,
        "strided": grid[:, ::2, ::3],
        "big-endian": np.arange(4).astype(">i4"),
        "broadcast": np.broadcast_to(np.float32(2), (300_000,)),
        "scalar": np.float32(1.5),
        "empty": np.zeros((2, 0)),
        "plain": [1.0, 2.0],
    }
    result = federation(1).clients()[0].exchange(sent, np.int64(5))
    assert list(result) == list(sent)
    for name, values in sent.items():
        assert result[name].shape == np.shape(values)
        assert_array_equal(result[name], values)


@pytest.mark.parametrize(
    ("weights", "weighting", "message"),
    [
        (np.ones(3), 1, "list of arrays"),
        ([], 1, "nothing to send"),
        ({"weighting": [1.0]}, 1, "reserved"),
        ({3: [1.0]}, 1, "name of a field"),
        ([[1, [2]]], 1, "not an array"),
        ([np.array([None])], 1, "pickled"),
        ([np.ma.masked_invalid([np.nan])], 1, "masked"),
        ([np.ones(1)], "ten", "one number"),
    ],
)
def test_a_mistake_is_named_before_anything_is_sent(federation, weights, weighting, message):
    with pytest.raises(fedgrove.InvalidInput, match=message):
        federation(1).clients()[0].exchange(weights, weighting)


@pytest.mark.parametrize("size", [3, 3_000_000])
def test_a_rejection_and_a_blocked_run_raise_and_the_client_carries_on(federation, size):
    branch = federation(1)
    (client,) = branch.clients()
    with pytest.raises(fedgrove.UploadRejected, match="'layer_0' contains NaN"):
        client.exchange([np.full(size, np.nan)], 1)
    with pytest.raises(fedgrove.UploadRejected, match="no weighting"):
        client.exchange([np.ones(size)])
    branch.set_run("stop")
    with pytest.raises(fedgrove.RunBlocked, match="run is blocked"):
        client.exchange([np.ones(size)], 1)
    branch.set_run("start")
    assert client.exchange([np.ones(size)], 1)[0].sum() == size


def test_a_refusal_raises_with_its_reason(federation):
    branch = federation(2)
    branch.leaves[0].upload(npz(np.ones(4)))
    with pytest.raises(fedgrove.RoundRefused, match="same shape") as raised:
        branch.leaves[1].client().exchange([np.ones(3)], 1)
    refusal = pickle.loads(pickle.dumps(raised.value))
    assert (refusal.reason, refusal.fields) == ("shape_mismatch", ["layer_0"])


@pytest.mark.parametrize("status", ["dropped", "replaced"])
def test_a_waiting_leaf_learns_that_its_upload_is_gone(federation, status):
    branch = federation(2)
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(branch.leaves[0].client().exchange, [np.ones(3)], 1, timeout=60)
        eventually(lambda: any(leaf["uploaded"] for leaf in branch.get("/leaves")))
        branch.set_run("stop") if status == "dropped" else branch.leaves[0].upload(npz(np.ones(3)))
        with pytest.raises(fedgrove.UploadDropped) as raised:
            waiting.result()
    assert raised.value.status == status


def test_a_timeout_says_what_the_round_lacks(federation, patient_sdk):
    with pytest.raises(TimeoutError, match="1 of the 3 uploads"):
        federation(3).leaves[0].client().exchange([np.ones(3)], 1, timeout=0.5)


def test_an_upload_can_wait_for_the_run(federation, patient_sdk):
    branch = federation(1, start=False)
    (client,) = branch.clients(run_config=RunConfig(wait_for_run=True))
    with pytest.raises(TimeoutError, match="start the run"):
        client.exchange([np.ones(3)], 1, timeout=0.5)
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(client.exchange, [np.ones(3)], 1, timeout=60)
        branch.set_run("start")
        assert waiting.result()[0].tolist() == [1, 1, 1]


def test_the_queue_has_each_result_once_except_those_that_were_exchanged(federation):
    branch = federation(2, files_per_aggregation=1)
    branch.send(npz(np.ones(3)))
    client = branch.leaves[1].client()
    client.exchange(client.latest(), 1)
    branch.leaves[0].link(client.last_result.aggregation_id)
    later = [branch.send(npz(np.ones(3)))["aggregation_id"] for _ in range(2)]
    assert client.queue.qsize() == 2
    assert [client.queue.get(timeout=60), client.queue.get_nowait()] == later
    with pytest.raises(queue.Empty):
        client.queue.get(timeout=0.1)


def test_the_queue_raises_a_refusal_instead_of_hanging(federation, tmp_path):
    branch = federation(2)
    client = branch.leaves[1].client(output_dir=tmp_path / "out")
    path = client.save_weights(tmp_path / "model.v1", 1, [np.ones(3)])
    client.file_upload(path)
    branch.leaves[0].upload(npz(np.ones(4)))
    with pytest.raises(fedgrove.RoundRefused):
        client.queue.get(timeout=60)

    branch.set_run("start")
    client.file_upload(path)
    branch.leaves[0].upload(npz(np.full(3, 3.0)))
    result = client.queue.get(timeout=60)
    with np.load(client.file_download(result)) as archive:
        assert archive["layer_0"].tolist() == [2, 2, 2]
    assert {file.name for file in tmp_path.rglob("*")} == {"model.v1.npz", "out", f"{result}.npz"}
