"""Expiry takes effect at its time, and the bytes follow."""

import io
from uuid import uuid4

import numpy as np

from tests.support.federation import api, failure, load, npz
from tests.support.replica import Replica
from tests.support.servers import BUCKET, objects, s3, sql
from tests.support.waiting import eventually

ONE, THREE = npz(np.ones(3)), npz(np.full(3, 3.0))
#: Unlike a run's last model, these results are not kept.
SUMS = {"current": "per-field", "field_primitives": {"layer_0": "sum"}}


def expire_uploads(stack, branch):
    sql(stack, "UPDATE uploads SET expires_at = now() WHERE branch_id = $1", branch.id)


def expire_results(stack, branch):
    sql(stack, "UPDATE lanes SET expires_at = now() WHERE branch_id = $1", branch.id)


def test_an_upload_expires_and_is_deleted(federation, stack):
    leaf = federation(2, input_expiry_time_s=1).leaves[0]
    file_id = leaf.upload(ONE)
    assert leaf.outcome(file_id)["status"] == "dropped"
    eventually(lambda: file_id not in objects(stack))


def test_an_expired_upload_leaves_its_lane_at_once(federation, stack):
    branch = federation(2)
    late, other = branch.leaves
    late.upload(npz(np.full(3, 99.0)))
    expire_uploads(stack, branch)
    waiting = other.upload(THREE)
    assert other.status(waiting) == "waiting"
    late.upload(ONE)
    assert other.result(waiting)["layer_0"].tolist() == [2, 2, 2]


def test_expiry_never_breaks_a_closed_lane(federation, stack):
    branch, witness = federation(2), federation(2, input_expiry_time_s=1).leaves[0]
    waiting = branch.leaves[0].upload(ONE)
    lease = (
        "UPDATE lanes SET lease_id = id, lease_until = $2::text::timestamptz WHERE branch_id = $1"
    )
    sql(stack, lease, branch.id, "infinity")
    branch.leaves[1].upload(THREE)
    expire_uploads(stack, branch)
    swept = witness.upload(ONE)
    eventually(lambda: swept not in objects(stack))
    sql(stack, lease, branch.id, "now")
    assert branch.leaves[0].result(waiting)["layer_0"].tolist() == [2, 2, 2]


def test_a_result_expires_and_is_deleted(federation, stack):
    branch = federation(1, results_expiry_time_s=1, **SUMS)
    done = branch.send(ONE)["aggregation_id"]
    eventually(lambda: branch.get("/aggregations")[0]["status"] == "expired")
    failure(branch.leaves[0].http.get(f"/file/download/{done}"), 410)
    eventually(lambda: sql(stack, "SELECT FROM lanes WHERE id = $1 AND result IS NULL", done))


def test_a_link_that_was_handed_out_outlives_its_result(federation, stack):
    branch, witness = federation(1, **SUMS), federation(1, **SUMS)
    leaf, done = branch.leaves[0], branch.send(ONE)["aggregation_id"]
    link = leaf.link(done)
    expire_results(stack, branch)
    failure(leaf.http.get(f"/file/download/{done}"), 410)

    witness.send(ONE)
    ((swept,),) = sql(stack, "SELECT result ->> 'id' FROM lanes WHERE branch_id = $1", witness.id)
    expire_results(stack, witness)
    eventually(lambda: swept not in objects(stack))
    with api(branch.url) as nobody:
        assert load(nobody.get(link).content)["layer_0"].tolist() == [1, 1, 1]


def test_an_object_that_a_crash_orphaned_is_deleted_and_no_other(federation, stack):
    branch = federation(2, current="maml", meta_learning_rate=0.5)
    done = branch.send(ONE, ONE)["aggregation_id"]
    waiting = branch.leaves[0].upload(THREE)
    orphan, foreign = str(uuid4()), "notes.txt"
    for name in (orphan, foreign):
        s3(stack).put_object(BUCKET, name, io.BytesIO(b"x"), 1)
    with Replica(stack, "expiry-sweeper", FEDGROVE_ORPHAN_GRACE_S="1"):
        eventually(lambda: orphan not in objects(stack))
    assert foreign in objects(stack)
    s3(stack).remove_object(BUCKET, foreign)
    assert load(branch.leaves[0].download(done))["layer_0"].tolist() == [1, 1, 1]
    branch.leaves[1].upload(THREE)
    assert branch.leaves[0].result(waiting)["layer_0"].tolist() == [2, 2, 2]
