"""A run's last model, and any result that an operator keeps, outlast their expiry."""

from datetime import timedelta

import numpy as np
import pytest

from fedgrove import ResultExpired, ServerError, StaleUpdateWarning
from tests.support.federation import failure, in_parallel, npz
from tests.support.servers import objects, sql
from tests.support.waiting import eventually
from tests.training.sites import model, repace, values


def trained(branch, rounds):
    """Return the ids of the branch's results, oldest first. Round n gives n."""
    clients = branch.clients()
    for number in range(1, rounds + 1):
        values(clients, *[number] * len(clients))
    return [each["id"] for each in branch.get("/aggregations")][rounds - 1 :: -1]


def a_week_later(stack, branch):
    sql(
        stack,
        """
        WITH links AS (
            UPDATE receipts SET link_until = now()
            WHERE lane_id IN (SELECT id FROM lanes WHERE branch_id = $1)
        )
        UPDATE lanes SET expires_at = expires_at - interval '7 days',
            finished_at = finished_at - interval '7 days'
        WHERE branch_id = $1
        """,
        branch.id,
    )


def stored(stack, branch):
    query = "SELECT id::text FROM lanes WHERE branch_id = $1 AND result IS NOT NULL"
    return {row[0] for row in sql(stack, query, branch.id)}


def await_stored(stack, branch, ids):
    def swept():
        a_week_later(stack, branch)
        return stored(stack, branch) == ids

    eventually(swept)


def test_the_last_model_outlasts_expiry_and_a_stop_until_it_is_deleted(federation, operator, stack):
    branch = federation(2)
    first, last = trained(branch, 2)
    await_stored(stack, branch, {last})
    with pytest.raises(ResultExpired):
        operator.result(branch.id, first)
    leaf = branch.leaves[0]
    assert "is kept" in failure(leaf.http.get(f"/file/download/{last}"), 410)["error"]
    assert leaf.client().latest() == [2]

    branch.set_run("stop")
    branch.set_run("start")
    (newer,) = trained(branch, 1)
    await_stored(stack, branch, {last, newer})
    assert operator.result(branch.id, last) == [2]

    ((object_id,),) = sql(stack, "SELECT result ->> 'id' FROM lanes WHERE id = $1", last)
    assert not operator.delete_result(branch.id, last).has_result
    with pytest.raises(ResultExpired, match="deleted"):
        operator.result(branch.id, last)
    eventually(lambda: object_id not in objects(stack))
    assert next(operator.audit(branch.id)).type == "result.deleted"


def test_every_site_can_come_back_after_the_model_expired(federation, stack):
    branch = federation(2)
    trained(branch, 1)
    a_week_later(stack, branch)
    clients = branch.clients()
    with pytest.warns(StaleUpdateWarning):
        assert in_parallel(lambda c: c.exchange(model(0), 0, timeout=60), clients) == [[1], [1]]
    assert values(clients, 2, 4) == 3


def test_an_operator_keeps_any_result(federation, per_field, operator, stack):
    branch = federation(1)
    first, second, last = trained(branch, 3)
    assert operator.keep_result(branch.id, first).kept == "operator"
    operator.keep_result(branch.id, last)
    (client,) = branch.clients()
    client.latest()
    values([client], 4)
    await_stored(stack, branch, {first, last, str(client.last_result.aggregation_id)})
    assert operator.result(branch.id, first) == [1]
    with pytest.raises(ResultExpired, match="too late"):
        operator.keep_result(branch.id, second)

    counts = per_field(1, n="sum")
    answers = [counts.send(npz(n=[n]))["aggregation_id"] for n in (1, 2)]
    operator.keep_result(counts.id, answers[0])
    await_stored(stack, counts, {answers[0]})
    refused = counts.send(npz(other=[1]))["aggregation_id"]
    with pytest.raises(ServerError, match="refused, and has no result"):
        operator.keep_result(counts.id, refused)


@pytest.mark.parametrize("stopped", [False, True])
def test_a_longer_expiry_applies_to_the_results_that_exist(federation, operator, stopped):
    branch = federation(1)
    deleted, older, _ = trained(branch, 3)
    operator.delete_result(branch.id, deleted)

    def life_after_setting(seconds):
        if stopped:
            branch.set_run("stop")
            operator.configure(branch.id, branch.service | {"results_expiry_time_s": seconds})
        else:
            repace(operator, branch, results_expiry_time_s=seconds)
        found = operator.aggregation(branch.id, older)
        return found.expires_at - found.finished_at

    assert life_after_setting(86400) == life_after_setting(1) == timedelta(days=1)
    assert operator.aggregation(branch.id, deleted).status == "expired"


def test_the_command_line_lists_keeps_and_deletes(federation, cli, stack, tmp_path):
    branch = federation(1)
    first, _, last = trained(branch, 3)
    assert "round 1 of run 1" in cli("result", "keep", branch.name, "--round=1")
    header, _, *rows = cli("result", "list", branch.name).splitlines()
    assert "expires" in header
    assert ["kept: last model" in rows[0], "kept" in rows[1], "kept" in rows[2]] == [
        True,
        False,
        True,
    ]

    await_stored(stack, branch, {first, last})
    cli("result", "download", branch.name, "--out=model.npz")
    with np.load(tmp_path / "model.npz") as saved:
        assert saved["layer_0"] == 3
    assert "last model. Add --yes" in cli.error("result", "delete", branch.name)
    cli("result", "delete", branch.name, last, "--yes")
    assert "deleted" in cli.error("result", "download", branch.name)
