"""Loads the tree or branch that a page is about, and the data for the page's header."""

import time
from dataclasses import dataclass
from typing import Annotated
from uuid import UUID

from fastapi import Depends

from fedgrove_api.auth.access import Grant, branch_grant, tree_grant
from fedgrove_api.dashboard.pages import SignedIn, Unchanged, Visit
from fedgrove_api.queries import lost_rounds
from fedgrove_api.queries.branches import load_branch
from fedgrove_api.queries.leaves import all_leaves
from fedgrove_api.queries.trees import load_tree
from fedgrove_backend.db.pool import one_row
from fedgrove_schema.operator_api import Branch, Leaf

#: A live page is redrawn this often even without events, to show which leaves are connected.
_REDRAW_S = 10


@dataclass(frozen=True)
class TreeVisit(Visit):
    grant: Grant


@dataclass(frozen=True)
class BranchVisit(TreeVisit):
    branch: Branch

    async def leaves(self) -> list[Leaf]:
        return await all_leaves(self.backend.pool, self.branch.id)


async def _tree(tree_id: UUID, visit: SignedIn) -> TreeVisit:
    grant = await tree_grant(visit.backend.pool, visit.caller, tree_id, visit.request.method)
    tree = await load_tree(visit.backend.pool, tree_id, grant.role)
    shared = visit.shared | {"tree": tree, "grant": grant}
    return TreeVisit(visit.request, visit.backend, shared, visit.caller, grant)


async def _branch(branch_id: UUID, visit: SignedIn) -> BranchVisit:
    pool, request = visit.backend.pool, visit.request
    grant = await branch_grant(pool, visit.caller, branch_id, request.method)
    # The pulse changes whenever the page would. It is read first, so no change is missed.
    row = await one_row(
        pool,
        """
        SELECT concat_ws(
            '-', last_position,
            (SELECT max(id) FROM audit WHERE branch_id = $1),
            (SELECT max(id) FROM metrics WHERE branch_id = $1)
        ), (SELECT count(*) FROM leaves WHERE branch_id = $1 AND token_hash IS NOT NULL)
        FROM branches WHERE id = $1
        """,
        branch_id,
    )
    pulse = f"{row[0]}-{time.time() // _REDRAW_S:.0f}"
    if request.headers.get("x-pulse") == pulse:
        raise Unchanged
    branch = await load_branch(pool, branch_id)
    shared = visit.shared | {
        "tree": await load_tree(pool, branch.tree_id, grant.role),
        "branch": branch,
        "grant": grant,
        "pulse": pulse,
        "leaf_count": row[1],
        "loss": await lost_rounds.standing(pool, branch),
    }
    return BranchVisit(request, visit.backend, shared, visit.caller, grant, branch)


AtTree = Annotated[TreeVisit, Depends(_tree)]
AtBranch = Annotated[BranchVisit, Depends(_branch)]
