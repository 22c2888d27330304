"""Deleting branches and trees."""

import asyncio
import contextlib

import asyncpg
import numpy as np
import pytest

from tests.support.federation import failure, npz
from tests.support.servers import objects, sql
from tests.support.sockets import closing_code, opened, ticket_of
from tests.support.waiting import eventually

OBJECTS_OF_BRANCH = """
    SELECT id::text FROM uploads WHERE branch_id = $1
    UNION SELECT result ->> 'id' FROM lanes WHERE branch_id = $1 AND result IS NOT NULL
    UNION SELECT jsonb_path_query(run_state, 'strict $.**.id', silent => true) #>> '{}'
    FROM branches WHERE id = $1
"""


@pytest.mark.parametrize("kind", ["branch", "tree"])
def test_deleting_in_mid_run_leaves_only_the_audit_log(federation, operator, stack, kind):
    adam = {"name": "adam", "learning_rate": 0.1}
    branch, neighbour = federation(2, current="fedopt", server_optimizer=adam), federation(1)
    for value in (1.0, 2.0):
        branch.round(npz(np.full(2, value)), npz(np.full(2, value)))
    leaf = branch.leaves[0]
    leaf.upload(npz(np.ones(2)))
    kept = neighbour.send(npz(np.ones(2)))["aggregation_id"]
    owned = [row[0] for row in sql(stack, OBJECTS_OF_BRANCH, branch.id)]

    def stored():
        names = " ".join(objects(stack))
        return [each for each in owned if each in names]

    assert len(stored()) >= 5  # The open upload, two results and the optimizer's state.
    with opened(branch.url, ticket_of(leaf)) as socket:
        getattr(operator, f"delete_{kind}")(branch.id if kind == "branch" else branch.tree_id)
        assert closing_code(socket) == 1008

    failure(leaf.http.get(f"/run/{branch.id}"), 401)
    failure(branch.http.get(branch.path), 404)
    eventually(lambda: not stored())
    for table in ("leaves", "lanes", "uploads", "layouts", "events", "metrics"):
        assert sql(stack, f"SELECT FROM {table} WHERE branch_id = $1", branch.id) == []
    assert operator.result(neighbour.id, kept)[0].tolist() == [1, 1]
    entry = next(e for e in operator.server_audit("branch.deleted") if e.branch_name == branch.name)
    assert (entry.operator_name, str(entry.tree_id)) == ("admin", branch.tree_id)
    assert branch.http.get(f"/trees/{branch.tree_id}").status_code == (
        404 if kind == "tree" else 200
    )


@pytest.mark.parametrize("order", [("lanes", "leaves"), ("leaves", "lanes")])
def test_a_deletion_outlasts_a_writer_that_locks_its_rows_in_any_order(
    federation, operator, stack, order
):
    branch = federation(1)
    branch.round(npz(np.ones(2)))
    first, second = (f"SELECT FROM {name} WHERE branch_id = $1 FOR KEY SHARE" for name in order)
    blocked = "SELECT true FROM pg_locks WHERE NOT granted AND $1 = ANY(pg_blocking_pids(pid))"

    async def race():
        writer = await asyncpg.connect(stack.running.settings["FEDGROVE_DATABASE_URL"])
        with contextlib.suppress(asyncpg.DeadlockDetectedError):  # Either side may be chosen.
            async with writer.transaction(), asyncio.timeout(60):
                await writer.execute(first, branch.id)
                deleting = asyncio.create_task(asyncio.to_thread(operator.delete_branch, branch.id))
                while not await writer.fetchval(blocked, writer.get_server_pid()):
                    pass
                await writer.execute(second, branch.id)
        await writer.close()
        await deleting

    asyncio.run(race())
    failure(branch.http.get(branch.path), 404)
