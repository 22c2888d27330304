"""Summarises rounds for the dashboard's charts, so that a page finds little left to do."""

from fedgrove_backend.backend import Backend
from fedgrove_backend.federation import summaries

#: How long one branch may keep the others waiting.
_TURN_S = 5


async def summarise_rounds(backend: Backend) -> None:
    for branch_id in await summaries.branches_behind(backend.pool):
        await summaries.catch_up(backend.pool, branch_id, _TURN_S)
