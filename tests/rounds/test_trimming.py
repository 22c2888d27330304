"""Old rows that are part of no round are trimmed, and the history of rounds stays."""

import asyncio
import json
import uuid

import numpy as np

from fedgrove_backend.backend import connect
from fedgrove_backend.federation.quota import Quota
from fedgrove_schema.problems import NoRoom
from fedgrove_sweeper.trimming import trim_old_rows, trim_records
from tests.support.federation import data, failure, npz
from tests.support.servers import settings_of, sql
from tests.support.waiting import eventually


def report(leaf, aggregation_id, **values):
    ids = {key: leaf.credentials[key] for key in ("branch_id", "tree_id")} | {"leaf_id": leaf.id}
    mode = "train" if aggregation_id else "non-federated"
    body = {**ids, "mode": mode, "aggregation_id": aggregation_id, "data": json.dumps(values)}
    data(leaf.http.post("/performance/analysis", json=body), 201)


def with_backend(stack, work):
    async def run():
        async with connect(settings_of(stack)) as backend:
            return await work(backend)

    return asyncio.run(run())


def age(stack, branch):
    for table, column in (("uploads", "created_at"), ("metrics", "at"), ("lanes", "finished_at")):
        older = f"{column} = {column} - interval '91 days'"
        sql(stack, f"UPDATE {table} SET {older} WHERE branch_id = $1", branch.id)


def count(stack, branch, table):
    return sql(stack, f"SELECT count(*) FROM {table} WHERE branch_id = $1", branch.id)[0][0]


def test_only_what_is_in_no_round_is_trimmed(stack, federation):
    branch = federation(2)
    first, second = branch.leaves
    dropped = first.upload(npz(np.ones(7)))
    branch.set_run("stop")
    branch.set_run("start")
    replaced = first.upload(npz(np.ones(5)))
    lane = branch.send(npz(np.ones(3)), npz(np.ones(3)))["aggregation_id"]
    for loss in (3, 2):
        report(first, lane, loss=loss)
        report(first, None, baseline=loss)
    branch.set_run("stop")
    branch.set_run("start")
    newest = second.upload(npz(np.ones(4)))
    branch.set_run("stop")
    stored = "SELECT FROM uploads WHERE branch_id = $1 AND stored"
    eventually(lambda: not sql(stack, stored, branch.id))
    age(stack, branch)
    history, entries = (
        [branch.get(part) for part in ("/aggregations", "/fields")],
        branch.get("/audit"),
    )

    def counts():
        return [count(stack, branch, name) for name in ("uploads", "lanes", "metrics", "layouts")]

    sql(stack, "UPDATE installation SET trimming_since = now()")
    with_backend(stack, trim_old_rows)
    assert counts() == [5, 3, 4, 2]  # An upgrade has just come, so the rows get their full time.
    sql(stack, "UPDATE installation SET trimming_since = now() - interval '91 days'")
    with_backend(stack, trim_old_rows)
    assert counts() == [3, 2, 3, 2]
    assert [branch.get(part) for part in ("/aggregations", "/fields")] == history
    assert branch.get("/audit")[-len(entries) :] == entries  # A round that waits long adds one.
    kept = [each["data"] for each in branch.get("/metrics")]
    assert kept == [{"baseline": 2}, {"loss": 2}, {"loss": 3}]
    assert second.status(newest) == "dropped"
    for file_id in (dropped, replaced):
        failure(first.http.get(f"/file/{file_id}"), 404)
    branch.set_run("start")
    assert (branch.round(npz(np.ones(7)), npz(np.full(7, 3.0)))["layer_0"] == 2).all()


def test_a_rounds_old_reports_stay_and_no_longer_fill_the_branch(stack, federation):
    branch = federation(1)
    lane = branch.send(npz(np.ones(3)))["aggregation_id"]
    report(branch.leaves[0], lane, notes=[uuid.uuid4().hex for _ in range(1000)])

    async def has_room(backend):
        quota = Quota(backend.pool, backend.settings.model_copy(update={"max_branch_bytes": 9000}))
        try:
            for _ in range(2):  # The first call begins the measurement.
                await quota.require_room(uuid.UUID(branch.id), 1)
                await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})
        except NoRoom:
            return False
        return True

    assert not with_backend(stack, has_room)
    age(stack, branch)
    assert with_backend(stack, has_room)
    assert len(branch.get("/metrics")) == 1


def test_the_record_of_an_undeleted_object_does_not_outlive_it(stack):
    record = "INSERT INTO undeleted VALUES ($1, 'Refused.', now(), now() - interval '1 hour')"
    sql(stack, record, gone := uuid.uuid4())
    with_backend(stack, trim_records)
    eventually(lambda: not sql(stack, "SELECT FROM undeleted WHERE object_id = $1", gone))
