"""A branch's row: its settings, its run, and the lock that orders everything done to it."""

from dataclasses import dataclass
from uuid import UUID

from fedgrove_backend.db.pool import Queryable
from fedgrove_backend.events.outbox import Transaction
from fedgrove_backend.federation import garbage
from fedgrove_backend.storage.store import StoredObject
from fedgrove_schema.events import RunChanged, RunStatus
from fedgrove_schema.model import Model
from fedgrove_schema.problems import NotFound
from fedgrove_schema.services import SERVICE, Service


class RunState(Model):
    """What a run carries from one round to the next."""

    rounds: int = 0
    #: The layout of a learning run's model.
    layout_digest: str | None = None
    layout_signature: str | None = None
    #: For `maml` and `fedopt`: the last model, the optimizer's arrays and its number of steps.
    model: StoredObject | None = None
    slots: tuple[StoredObject, ...] = ()
    steps: int = 0

    @property
    def objects(self) -> list[StoredObject]:
        return [self.model, *self.slots] if self.model else []

    @property
    def object_ids(self) -> set[UUID]:
        return {stored.id for stored in self.objects}


@dataclass(frozen=True)
class BranchState:
    id: UUID
    service: Service
    run_status: RunStatus
    run_number: int
    run: RunState
    #: How many times a token of one of its leaves has been rotated or revoked.
    token_changes: int
    #: The run was started with a quorum of 1.
    started_alone: bool

    @property
    def min_sites(self) -> int:
        """The fewest sites that a new upload may be combined with."""
        return 1 if self.started_alone and self.service.files_per_aggregation == 1 else 2


_STATE = """
    SELECT service, run_status, run_number, run_state, token_changes, started_alone
    FROM branches WHERE id = $1
"""


async def read(database: Queryable, branch_id: UUID) -> BranchState:
    return await _fetch(database, _STATE, branch_id)


async def lock(transaction: Transaction, branch_id: UUID) -> BranchState:
    return await _fetch(transaction.sql, f"{_STATE} FOR NO KEY UPDATE", branch_id)


async def _fetch(database: Queryable, query: str, branch_id: UUID) -> BranchState:
    row = await database.fetchrow(query, branch_id)
    if row is None:
        raise NotFound("There is no such branch; check its id.")
    service, run = SERVICE.validate_python(row[0]), RunState.model_validate(row[3] or {})
    return BranchState(branch_id, service, row[1], row[2], run, row[4], bool(row[5]))


async def leaf_names(database: Queryable, branch_id: UUID) -> dict[UUID, str]:
    """Return the names of all the leaves that a branch has had. A leaf never changes its place."""
    query = "SELECT id, name FROM leaves WHERE branch_id = $1 ORDER BY created_at, id"
    return {row[0]: row[1] for row in await database.fetch(query, branch_id)}


async def set_run(transaction: Transaction, branch_id: UUID, run: RunChanged) -> None:
    await transaction.sql.execute(
        """
        UPDATE branches SET run_status = $2, run_number = $3, started_alone = CASE $2
            WHEN 'start' THEN coalesce(started_alone, service ->> 'files_per_aggregation' = '1')
            WHEN 'pause' THEN started_alone
        END
        WHERE id = $1
        """,
        *(branch_id, run.run_status, run.run_number),
    )
    transaction.emit(branch_id, run)


async def set_run_state(
    transaction: Transaction, branch: BranchState, run: RunState | None
) -> None:
    """Replace the run's state, and hand the objects that it no longer needs to the sweeper."""
    await transaction.sql.execute(
        "UPDATE branches SET run_state = $2 WHERE id = $1", branch.id, run
    )
    await garbage.discard(transaction, branch.run.object_ids - (run or RunState()).object_ids)
