"""The route by which the leaves check that they begin a run from the same model."""

from fedgrove_api.context import CurrentBackend
from fedgrove_api.uploads import rejections
from fedgrove_backend.federation import branches, open_lane
from fedgrove_backend.http.routers import CurrentLeaf, leaf_router
from fedgrove_schema.leaf_api import Reply, Start
from fedgrove_schema.problems import Conflict

router = leaf_router()

_DIFFERENCES = {
    "frozen_differs": "This site's frozen parameters, which are not shared, differ from another "
    "site's; load the same base model at every site.",
    "model_differs": "This site's starting model differs from another site's; build it from the "
    "same seed or checkpoint at every site.",
}


@router.put("/start")
async def start(body: Start, leaf: CurrentLeaf, backend: CurrentBackend) -> Reply[str]:
    """Record what this leaf begins the run with. If another leaf's digests differ, 409."""
    async with backend.outbox.transaction() as transaction:
        branch = await branches.lock(transaction, leaf.branch_id)
        rows = await transaction.sql.fetch(
            """
            SELECT id, CASE WHEN start_frozen <> $4 THEN 'frozen_differs' ELSE 'model_differs' END
            FROM leaves WHERE branch_id = $1 AND start_run = $2 AND token_hash IS NOT NULL
            AND (start_model <> $3 OR start_frozen <> $4)
            """,
            *(branch.id, branch.run_number, body.model, body.frozen),
        )
        differences = {row[0]: row[1] for row in rows}
        if differences.pop(leaf.id, None):  # Its waiting update was trained from the old start.
            await open_lane.withdraw(transaction, branch, leaf.id)
        # A leaf that is turned away leaves no record, so that all can move to a new start in turn.
        await transaction.sql.execute(
            "UPDATE leaves SET start_run = $2, start_model = $3, start_frozen = $4 WHERE id = $1",
            *(leaf.id, None if differences else branch.run_number, body.model, body.frozen),
        )
    if differences:
        code = min(differences.values())
        async with rejections.recorded(backend.outbox, leaf):
            raise Conflict(_DIFFERENCES[code], code)
    return Reply(data="recorded")
