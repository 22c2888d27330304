"""The pages that list trees, a tree's branches, and its members."""

from collections import defaultdict
from typing import Any
from uuid import UUID

from fastapi import Response

from fedgrove_api.dashboard.pages import SignedIn, page_router
from fedgrove_api.dashboard.paging import older
from fedgrove_api.dashboard.visits import AtTree
from fedgrove_api.queries.trees import members_of, page_of_trees
from fedgrove_backend.db.pool import Queryable
from fedgrove_schema.members import ROLES

router = page_router()

_TREES_A_PAGE = 20


@router.get("/")
async def home(visit: SignedIn, before: UUID | None = None) -> Response:
    found = await page_of_trees(visit.backend.pool, visit.caller.id, _TREES_A_PAGE + 1, before)
    shown = found[:_TREES_A_PAGE]
    # Two people may each have given a tree the same name.
    query = "SELECT id, name FROM operators WHERE id = ANY($1)"
    others = await visit.backend.pool.fetch(query, {t.owner_id for t in shown} - {visit.caller.id})
    return await visit.render(
        "home.html",
        creators={row[0]: row[1] for row in others},
        trees=shown,
        branches=await _branches(visit.backend.pool, [tree.id for tree in shown]),
        before=before,
        older=older(found, _TREES_A_PAGE),
    )


@router.get("/trees/{tree_id}")
async def tree(visit: AtTree) -> Response:
    branches = await _branches(visit.backend.pool, [visit.grant.id])
    return await visit.render("tree_branches.html", branches=branches[visit.grant.id])


@router.get("/trees/{tree_id}/members")
async def tree_members(visit: AtTree) -> Response:
    found = await members_of(visit.backend.pool, visit.grant.id)
    return await visit.render("tree_members.html", members=found[::-1], roles=ROLES)


async def _branches(database: Queryable, tree_ids: list[UUID]) -> dict[UUID, list[Any]]:
    rows = await database.fetch(
        """
        SELECT b.id, tree_id, name, service ->> 'current' AS service, run_status, b.run_number,
            coalesce((run_state ->> 'rounds')::bigint, 0) AS rounds, last.finished_at,
            last.status IN ('refused', 'failed') AND last.run_number = b.run_number
                AND run_status = 'pause' AS blocked,
            (SELECT count(*) FROM leaves WHERE branch_id = b.id AND token_hash IS NOT NULL)
                AS leaves
        FROM branches b LEFT JOIN LATERAL (
            SELECT status, run_number, finished_at FROM lanes
            WHERE branch_id = b.id AND number IS NOT NULL AND status <> 'pending'
            ORDER BY number DESC LIMIT 1
        ) AS last ON true
        WHERE tree_id = ANY($1) ORDER BY b.created_at DESC
        """,
        tree_ids,
    )
    by_tree = defaultdict(list)
    for row in rows:
        by_tree[row["tree_id"]].append(dict(row))
    return by_tree
