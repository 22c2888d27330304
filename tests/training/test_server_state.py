"""What `maml` and `fedopt` remember: when it lasts, and when it goes."""

import asyncio
import json
import os
import signal

import asyncpg
import numpy as np
import pytest

from tests.support.federation import npz
from tests.support.servers import objects, sql
from tests.support.waiting import eventually
from tests.training.sites import fedopt

# From w = 1 with a gradient of 2, as in TensorFlow Federated's tests.
MOMENTUM, PATH = fedopt("sgd", 0.01, momentum=0.5), [1, 0.98, 0.95, 0.915]


def step(branch, w):
    return branch.round(npz(np.array([w - 2.0])))["layer_0"][0]


def state_objects(stack, branch):
    ((state,),) = sql(stack, "SELECT run_state FROM branches WHERE id = $1", branch.id)
    state = json.loads(state)
    return {stored["id"] for stored in (state["model"], *state["slots"])}


def stored(stack):
    return {name.rpartition("/")[2] for name in objects(stack)}


@pytest.fixture
def warm(federation):
    """A run that has taken one step. Its second leaf never uploads."""
    branch = federation(2, files_per_aggregation=1, **MOMENTUM)
    assert step(branch, step(branch, 3)) == pytest.approx(PATH[1])
    return branch


@pytest.mark.parametrize(
    ("service", "expected"),
    [(MOMENTUM, PATH[2]), ({"current": "maml", "meta_learning_rate": 0.01}, 0.96)],
)
def test_it_outlives_the_results_and_a_pause(stack, federation, operator, service, expected):
    branch = federation(1, results_expiry_time_s=1, **service)
    branch.send(npz(np.array([1.0])))
    operator.delete_result(branch.id, branch.send(npz(np.array([-1.0])))["aggregation_id"])
    branch.set_run("pause")
    kept = "SELECT FROM lanes WHERE branch_id = $1 AND (result IS NOT NULL OR status = 'pending')"
    eventually(lambda: not sql(stack, kept, branch.id))
    operator.pace(branch.id, results_expiry_time_s=600)
    branch.set_run("start")
    assert step(branch, 0.98) == pytest.approx(expected)


def test_the_store_keeps_one_state_and_a_stop_drops_it(stack, warm):
    old = state_objects(stack, warm)
    step(warm, PATH[1])
    new = state_objects(stack, warm)
    eventually(lambda: not old & stored(stack))
    assert new <= stored(stack)
    warm.set_run("stop")
    eventually(lambda: not new & stored(stack))
    warm.set_run("start")
    assert step(warm, step(warm, 3)) == pytest.approx(PATH[1])


def test_messages_that_are_delivered_again_step_nothing(stack, warm):
    sql(stack, "UPDATE events SET published = false WHERE branch_id = $1", warm.id)
    unsent = "SELECT FROM events WHERE branch_id = $1 AND NOT published"
    eventually(lambda: not sql(stack, unsent, warm.id))
    assert step(warm, PATH[1]) == pytest.approx(PATH[2])
    assert [lane["round"] for lane in warm.get("/aggregations")] == [3, 2, 1]


def test_a_worker_that_dies_as_it_commits_leaves_the_step_to_another(stack, warm):
    sender, absent = warm.leaves
    workers = stack.pids("aggregator")
    blocked = "SELECT FROM pg_stat_activity WHERE $1 = ANY(pg_blocking_pids(pid))"

    async def kill_in_mid_commit():
        # The commit counts the absent leaf's missed round, and so waits for this lock.
        holder = await asyncpg.connect(stack.running.settings["FEDGROVE_DATABASE_URL"])
        await holder.execute("BEGIN")
        await holder.execute("SELECT FROM leaves WHERE id = $1 FOR UPDATE", absent.id)
        file_id = sender.upload(npz(np.array([PATH[1] - 2])))
        await asyncio.to_thread(eventually, lambda: sql(stack, blocked, holder.get_server_pid()))
        for pid in workers:
            os.kill(pid, signal.SIGKILL)
        await holder.close()
        return file_id

    file_id = asyncio.run(kill_in_mid_commit())
    sql(stack, "UPDATE lanes SET lease_until = now() WHERE branch_id = $1", warm.id)
    eventually(lambda: len(set(stack.pids("aggregator")) - set(workers)) == len(workers))
    assert sender.result(file_id)["layer_0"] == pytest.approx(PATH[2])
    assert step(warm, PATH[2]) == pytest.approx(PATH[3])
    assert sql(stack, "SELECT max(attempts) FROM lanes WHERE branch_id = $1", warm.id)[0][0] == 2
