"""The stored summaries of rounds agree with the reports, however those arrive."""

import json
import random

import numpy as np

from tests.dashboard.steps import report
from tests.support.accounts import Person
from tests.support.federation import in_parallel, npz
from tests.support.servers import sql
from tests.support.visitor import Visitor
from tests.support.waiting import eventually


def test_summaries_kept_amid_reports_and_page_loads_equal_those_made_afresh(federation, stack):
    branch = federation(3, files_per_aggregation=1)
    rounds = [branch.send(npz(np.ones(1)))["aggregation_id"] for _ in range(6)]
    visitor = Visitor(stack.access.url).enter(Person(stack.access, admin=True))

    def work(leaf, seed):
        choose = random.Random(seed).choice
        for step in range(15):
            report(leaf, choose(rounds), json.dumps({choose("ab"): choose([None, step, -seed])}))
            if step % 5 == seed:
                assert visitor.http.get(branch.path).status_code == 200

    def settled():
        eventually(lambda: "summarising" not in visitor.http.get(branch.path).text)
        query = "SELECT * FROM spans WHERE branch_id = $1 ORDER BY size, position"
        return [tuple(row) for row in sql(stack, query, branch.id)]

    in_parallel(work, branch.leaves, range(3))
    kept = settled()
    # An upgrade leaves this state: reports that are not marked as new, and no summaries.
    sql(stack, "DELETE FROM summarised WHERE branch_id = $1", branch.id)
    assert settled() == kept
    assert len(kept) == 6 + 2 + 7
