"""What the upload route accepts, repeats and rejects."""

import io
import json
import zipfile

import numpy as np
import pytest

from tests.support.federation import data, digest, failure, in_parallel, npz
from tests.support.servers import sql

ONE, THREE = npz(np.ones(3)), npz(np.full(3, 3.0))
LARGE = npz(np.ones(1_500_000, np.float32))


@pytest.mark.parametrize("content", [ONE, LARGE], ids=["small", "large"])
def test_a_resend_gets_the_first_id_whatever_has_happened_since(federation, content):
    branch = federation(2)
    leaf, other = branch.leaves
    first = leaf.upload(content, timestamp="t")
    assert leaf.upload(content, timestamp="t") == first
    assert leaf.status(first) == "waiting"

    second = leaf.upload(content, timestamp="u")
    assert (leaf.upload(content, timestamp="t"), leaf.status(first)) == (first, "replaced")
    assert leaf.status(second) == "waiting"

    other.outcome(other.upload(content))
    for status in ("start", "pause", "stop"):
        branch.set_run(status)
        assert leaf.upload(content, timestamp="u") == second
    assert len(branch.get("/aggregations")) == 1


def test_resends_that_race_each_other_count_once(federation, stack):
    branch = federation(2)
    ids = in_parallel(lambda _: branch.leaves[0].upload(ONE, timestamp="t"), range(8))
    assert len(set(ids)) == 1
    assert len(sql(stack, "SELECT FROM uploads WHERE branch_id = $1", branch.id)) == 1


def test_the_same_timestamp_with_another_file_or_leaf_is_new(federation):
    first, second, _ = federation(3).leaves
    sends = [(first, ONE), (first, THREE), (second, THREE)]
    assert len({leaf.upload(content, timestamp="t") for leaf, content in sends}) == 3


def test_a_leaf_that_uploads_again_replaces_its_own_file(federation):
    leaf, other = federation(2).leaves
    in_parallel(lambda value: leaf.upload(npz(np.full(3, value))), [100.0, 200.0, 300.0])
    leaf.upload(ONE)
    assert other.result(other.upload(THREE))["layer_0"].tolist() == [2, 2, 2]


@pytest.mark.parametrize("status", ["pause", "stop"])
@pytest.mark.parametrize("content", [ONE, LARGE, b"junk"], ids=["small", "large", "bad"])
def test_an_upload_outside_a_started_run_is_blocked(federation, status, content):
    branch = federation(1)
    branch.set_run(status)
    assert "run is blocked" in failure(branch.leaves[0].post(content), 409)["error"]


def _flipped(content, at):
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


def _zip(**entries):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in entries.items():
            archive.writestr(name, content)
    return file.getvalue()


BAD_FILES = {
    "not an .npz": b"PNG not a zip at all",
    "cut short": ONE[:-40],
    "CRC checksum": _flipped(ONE, ONE.index(np.ones(3).tobytes())),
    "not a .npy array": _zip(notes=b"hello"),
    "pickled": npz(np.array([{}], dtype=object)),
    "'layer_0' contains NaN": npz(np.array([1, np.nan, 1])),
    "'half' contains NaN": npz(half=np.array([1, np.nan], np.float16)),
    "'wave' contains NaN": npz(wave=np.array([complex(0, np.nan)]), compressed=True),
    "'late' contains NaN": npz(late=np.append(np.zeros(3_000_000), np.nan)),
    "bfloat16": npz(np.zeros(3, "V2")),
    "no fields": npz(),
    "no weighting": npz(np.ones(3), weighting=None),
    "weighting is -1": npz(np.ones(3), weighting=-1),
    "weighting is inf": npz(np.ones(3), weighting=np.inf),
    "weighting is nan": npz(np.ones(3), weighting=np.nan),
    "must be one number": npz(np.ones(3), weighting=[1, 2]),
    "cannot combine": npz(np.ones(3), __bk_payload_kind__=np.array("federated_analytics")),
    "is unknown": npz(np.ones(3), __bk_payload_kind__=np.array("gossip")),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_is_named_and_costs_nobody_the_round(federation, cause):
    good, careless = federation(2).leaves
    waiting = good.upload(ONE)
    assert cause in failure(careless.post(BAD_FILES[cause]), 422)["error"]
    assert cause in failure(good.post(BAD_FILES[cause]), 422)["error"]
    careless.upload(THREE)
    assert good.result(waiting)["layer_0"].tolist() == [2, 2, 2]


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"headers": {"x-bk-file-size": "7"}}, "size_mismatch"),
        ({"headers": {"x-bk-file-digest": digest(THREE)}}, "digest_mismatch"),
        ({"file_size": len(ONE) + 1}, "size_mismatch"),
        ({"file_digest": digest(THREE)}, "digest_mismatch"),
    ],
)
def test_the_declared_size_and_digest_are_verified(federation, options, code):
    leaf = federation(1).leaves[0]
    assert failure(leaf.post(ONE, **options), 422)["code"] == code
    leaf.upload(ONE, headers={"x-bk-file-size": str(len(ONE)), "x-bk-file-digest": digest(ONE)})


def test_a_file_declared_too_large_is_413_and_not_worth_sending_again(federation):
    response = federation(1).leaves[0].post(ONE, headers={"x-bk-file-size": str(2**50)})
    assert failure(response, 413)["code"] == "too_large"
    assert "retry-after" not in response.headers


@pytest.mark.parametrize(
    "body",
    [
        {"content": ONE},
        {"files": {"file": ONE}},
        {"data": {"data": "{"}, "files": {"file": ONE}},
        {"data": {"data": json.dumps({"metadata": "{}"})}, "files": {"other": ONE}},
    ],
)
def test_a_malformed_form_is_explained(federation, body):
    assert (
        "`data`" in failure(federation(1).leaves[0].http.post("/file/upload", **body), 422)["error"]
    )


def test_a_changed_model_is_rejected_until_the_run_is_stopped(federation):
    branch = federation(1)
    branch.round(ONE)
    for changed in (npz(np.ones(4)), npz(np.ones(3, np.float32)), npz(np.ones(3), extra=1)):
        assert failure(branch.leaves[0].post(changed), 422)["code"] == "layout_mismatch"
    branch.set_run("stop")
    branch.set_run("start")
    assert branch.round(npz(np.ones(4)))["layer_0"].shape == (4,)


def test_only_the_sender_can_follow_an_upload(federation):
    sender, neighbour = federation(2).leaves
    file_id = sender.upload(ONE)
    assert data(sender.http.get(f"/file/{file_id}"))["aggregation_id"] is None
    failure(neighbour.http.get(f"/file/{file_id}"), 404)
    failure(sender.http.get(f"/file/download/{file_id}"), 404)
    failure(sender.http.get(f"/result/{file_id}"), 404)
