"""The broker refuses an event if any one of its queues does, though the others have taken it."""

import asyncio
import random

import numpy as np
import pytest

from tests.faults import broker
from tests.support.federation import load, npz
from tests.support.servers import sql
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow


def test_rounds_go_on_and_the_events_are_published_later(stack, federation, cluster):
    branch, url = federation(1), cluster.urls["rabbitmq"]
    leaf = branch.leaves[0]

    def unpublished():
        query = "SELECT count(*) FROM events WHERE branch_id = $1 AND NOT published"
        return sql(stack, query, branch.id)[0][0]

    def a_round():
        return leaf.download(leaf.outcome(leaf.upload(npz(np.ones(2))))["aggregation_id"])

    async def while_refused():
        async with broker.refusing(url):
            copying = asyncio.create_task(broker.duplicate(url, 1, random.Random(0)))
            results = [await asyncio.to_thread(a_round)]
            while not copying.done():
                results.append(await asyncio.to_thread(a_round))
            await copying
            return results, await asyncio.to_thread(unpublished)

    results, left = asyncio.run(while_refused())
    assert {tuple(load(result)["layer_0"]) for result in results} == {(1, 1)}
    assert branch.get("/aggregations")[0]["round"] == len(results)
    assert left >= 3 * len(results)
    eventually(lambda: not unpublished())
