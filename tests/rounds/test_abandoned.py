"""A call that ends without its result leaves nothing behind, and counts at most once."""

import json
import queue
import signal
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest

from fedgrove import UploadDropped
from tests.support.federation import data, failure, in_parallel, npz
from tests.support.proxy import Proxy
from tests.support.servers import objects, sql
from tests.support.waiting import eventually
from tests.training.sites import model, values

pytestmark = pytest.mark.usefixtures("patient_sdk")

PROGRAM = """
import json, signal, sys, fedgrove, numpy
signal.signal(signal.SIGINT, signal.default_int_handler)
cases = numpy.full(int(sys.argv[2]), 999999)
fedgrove.Client(json.loads(sys.argv[1])).exchange({"cases": cases}, 1)
"""


@contextmanager
def program(leaf, size=1):
    command = [sys.executable, "-c", PROGRAM, json.dumps(leaf.credentials), str(size)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as running:
        try:
            yield running
        finally:
            running.kill()


def cases(clients, *counts, size=1):
    def ask(client, count):
        return client.exchange({"cases": np.full(size, count)}, 1, timeout=60)["cases"][0]

    return set(in_parallel(ask, clients, counts))


@contextmanager
def stalled_worker(stack, branch):
    """Keep the open lane pending once it closes, as if a worker held it."""
    lease = (
        "UPDATE lanes SET lease_id = id, lease_until = $2::text::timestamptz WHERE branch_id = $1"
    )
    sql(stack, lease, branch.id, "infinity")
    yield
    sql(stack, lease, branch.id, "now")


def test_a_question_that_timed_out_is_in_no_answer(per_field, stack, meanwhile):
    branch = per_field(cases="sum")
    hasty, other = clients = branch.clients()
    with pytest.raises(TimeoutError, match="taken back"):
        hasty.exchange({"cases": [999999]}, timeout=0.3)
    ((file_id,),) = sql(stack, "SELECT id::text FROM uploads WHERE branch_id = $1", branch.id)
    assert branch.leaves[0].status(file_id) == "dropped"
    eventually(lambda: file_id not in objects(stack))

    answer = meanwhile(cases, [other], 20)
    branch.await_uploads(1)
    assert cases([hasty], 10) == answer.result() == {30}
    assert cases(clients, 1, 2) == {3}


@pytest.mark.parametrize("size", [1, 400_000])
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_question_whose_program_ended_is_in_no_answer(per_field, meanwhile, ending, size):
    branch = per_field(cases="sum")
    with program(branch.leaves[0], size) as running:
        branch.await_uploads(1)
        running.send_signal(ending)
        assert ("taken back" in running.communicate(timeout=60)[1]) == (ending == signal.SIGINT)
    branch.await_uploads(0)
    again, other = branch.clients()
    answer = meanwhile(cases, [other], 20, size=size)
    branch.await_uploads(1)
    assert cases([again], 10, size=size) == answer.result() == {30}


def test_a_killed_programs_question_is_left_out_of_a_round_that_others_fill(per_field):
    branch = per_field(3, quorum=2, cases="sum")
    with program(branch.leaves[0]):
        branch.await_uploads(1)
    branch.await_uploads(0)
    assert cases(branch.clients()[1:], 1, 2) == {3}
    assert branch.get("/aggregations")[0]["sites"] == 2


def test_a_question_outlives_its_connection(per_field, stack, meanwhile):
    branch = per_field(cases="sum")
    with Proxy(branch.url) as proxy:
        branch.leaves[0].credentials["url"] = proxy.url
        behind_proxy, other = branch.clients()
        answer = meanwhile(cases, [behind_proxy], 10)
        branch.await_uploads(1)
        proxy.cut()
        assert cases([other], 20) == answer.result() == {30}
    assert len(sql(stack, "SELECT FROM uploads WHERE branch_id = $1", branch.id)) == 2


def test_an_interrupted_update_is_taken_back_and_a_killed_one_stays(federation):
    branch = federation(2)
    with program(branch.leaves[0]) as running:
        branch.await_uploads(1)
        running.send_signal(signal.SIGINT)
        running.communicate(timeout=60)
    assert branch.waiting() == 0
    with program(branch.leaves[0]):
        branch.await_uploads(1)
    assert cases(branch.clients()[1:], 1) == {500000}


def test_a_first_update_that_is_retried_counts_once(federation):
    branch = federation(2)
    hasty, other = branch.clients()
    with pytest.raises(TimeoutError):
        hasty.exchange(model(2), 1, timeout=0.2)
    assert branch.waiting() == 0
    assert values([hasty, other], 2, 4) == 3
    assert len(branch.get("/aggregations")) == 1


@pytest.mark.parametrize("learning", [True, False])
def test_a_call_whose_round_had_closed_gets_that_result_when_it_is_made_again(
    federation, per_field, stack, learning
):
    branch = federation(2) if learning else per_field(cases="mean")
    hasty = branch.leaves[0].client()
    branch.leaves[1].upload(npz(cases=[20]))
    with stalled_worker(stack, branch):
        for _ in range(2):
            with pytest.raises(TimeoutError, match="already closed"):
                hasty.exchange({"cases": [10]}, 1, timeout=1)
    assert cases([hasty], 10) == {15}
    assert (branch.waiting(), len(branch.get("/aggregations"))) == (0, 1)
    branch.leaves[1].upload(npz(cases=[30]))
    assert cases([hasty], 10) == {20}


def test_a_call_that_comes_while_its_round_is_combined_is_late(per_field, stack):
    branch = per_field(3, quorum=2, cases="sum")
    branch.leaves[0].upload(npz(cases=[1]))
    with stalled_worker(stack, branch):
        branch.leaves[1].upload(npz(cases=[2]))
        with pytest.raises(UploadDropped, match="other sites filled its round"):
            cases(branch.clients()[2:], 4)
    assert branch.waiting() == 0


def test_an_upload_that_arrives_after_it_was_taken_back_is_rejected(federation):
    branch = federation(2)
    leaf, other = branch.leaves
    for withdrawing in (leaf, leaf, other):
        taken = data(withdrawing.http.post("/file/withdraw", json={"timestamp": "late"}))
        assert taken == {"combined_as": None}
    late = leaf.post(npz(np.ones(1)), timestamp="late", file_digest=None, fedgrove={})
    assert failure(late, 409)["code"] == "withdrawn"
    assert branch.waiting() == 0


@pytest.mark.parametrize(("wait", "stays"), [(None, True), (0, True), (0.2, False)])
def test_a_file_is_taken_back_if_its_program_gives_up_waiting(per_field, tmp_path, wait, stays):
    branch = per_field(cases="sum")
    with branch.leaves[0].client() as client:
        client.file_upload(client.save_fields({"cases": 999999}, file_path=tmp_path / "fields"))
        if wait is not None:
            with pytest.raises(queue.Empty):
                client.queue.get(timeout=wait)
        assert branch.waiting() == 1  # The program may only be polling.
    assert branch.waiting() == stays


def test_a_file_is_taken_back_if_the_wait_is_interrupted(per_field, tmp_path, monkeypatch):
    branch = per_field(cases="sum")
    client = branch.leaves[0].client()
    client.file_upload(client.save_fields({"cases": 999999}, file_path=tmp_path / "fields"))
    monkeypatch.setattr(
        "fedgrove.progress.Reminder.remind", lambda *_: signal.default_int_handler(2, None)
    )
    with pytest.raises(KeyboardInterrupt, match="taken back"):
        client.queue.get(timeout=60)
    assert branch.waiting() == 0


def test_a_file_that_is_sent_again_after_a_timeout_counts_once(per_field, tmp_path):
    branch = per_field(cases="sum")
    client = branch.leaves[0].client(output_dir=tmp_path)
    path = client.save_fields({"cases": 100}, file_path=tmp_path / "fields")
    first = client.file_upload(path)
    with pytest.raises(queue.Empty):
        client.queue.get(timeout=0.1)
    branch.leaves[1].upload(npz(cases=[100]))
    assert (client.file_upload(path), branch.waiting()) == (first, 0)
    with np.load(client.file_download(client.queue.get(timeout=60))) as result:
        assert result["cases"] == 200
    assert (client.file_upload(path) != first, branch.waiting()) == (True, 1)
