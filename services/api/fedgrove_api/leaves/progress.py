"""The routes by which a leaf learns where its branch stands."""

import asyncio
import contextlib
from uuid import UUID

from fedgrove_api.context import CurrentBackend, Position, Wait
from fedgrove_api.queries.branches import load_branch
from fedgrove_api.results.records import RESULT_COLUMNS
from fedgrove_backend.db.pool import one_row
from fedgrove_backend.events.outbox import notices_after
from fedgrove_backend.federation import branches
from fedgrove_backend.http.routers import CurrentLeaf, leaf_router
from fedgrove_schema.leaf_api import (
    BranchConfig,
    BranchName,
    Notices,
    Progress,
    Reply,
    Run,
)

router = leaf_router()


@router.get("/run/{branch_id}")
async def run(branch_id: UUID, leaf: CurrentLeaf, backend: CurrentBackend) -> Reply[Run]:
    """The run's status and number."""
    leaf.require_branch(branch_id)
    branch = await branches.read(backend.pool, branch_id)
    return Reply(data=Run(run_status=branch.run_status, run_number=branch.run_number))


@router.get("/config/branch/{branch_id}")
async def config(
    branch_id: UUID, leaf: CurrentLeaf, backend: CurrentBackend
) -> Reply[BranchConfig]:
    """The branch's settings, and the `model_config` that its owner shares with every leaf."""
    leaf.require_branch(branch_id)
    branch = await load_branch(backend.pool, branch_id)
    name = BranchName(id=branch.id, name=branch.name, tree_id=branch.tree_id)
    return Reply(data=BranchConfig(branch=name, **branch.model_dump()))


@router.get("/progress")
async def progress(leaf: CurrentLeaf, backend: CurrentBackend) -> Reply[Progress]:
    """The run and its latest result, for a leaf that joins or restarts."""
    row = await one_row(
        backend.pool,
        f"""
        SELECT run_status, b.run_number, last_position AS position, lanes_closed,
            to_json(newest) AS latest, service ->> 'current' <> 'per-field' AS learning
        FROM branches b LEFT JOIN LATERAL (
            SELECT {RESULT_COLUMNS} FROM lanes
            WHERE branch_id = b.id AND run_number = b.run_number AND round IS NOT NULL
            ORDER BY round DESC LIMIT 1
        ) AS newest ON true
        WHERE b.id = $1
        """,
        leaf.branch_id,
    )
    return Reply(data=Progress(**row))


@router.get("/notices")
async def notices(
    leaf: CurrentLeaf, backend: CurrentBackend, after: Position, wait: Wait = 0
) -> Reply[Notices]:
    """What the websocket announces, for those who cannot use one or must miss nothing."""
    with backend.wakeups.watch(leaf.branch_id) as woken:
        events = await notices_after(backend.pool, leaf.branch_id, after)
        if not events and wait and not backend.wakeups.closing:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(woken.wait(), wait)
            events = await notices_after(backend.pool, leaf.branch_id, after)
    position = events[-1].position if events else after
    return Reply(data=Notices(position=position, notices=[event.body for event in events]))
