"""A branch's leaves, and their tokens."""

from typing import Annotated
from uuid import UUID

from fastapi import Query

from fedgrove_api.auth.access import CurrentOperator, Grant, OwnBranch, operator_router
from fedgrove_api.context import CurrentBackend, Limit, Origin
from fedgrove_api.operators.quorums import follow_leaves
from fedgrove_api.queries.leaves import page_of_leaves
from fedgrove_backend.auth.tokens import new_token, token_hash
from fedgrove_backend.db.pool import one_row
from fedgrove_backend.events.outbox import Transaction
from fedgrove_backend.federation import audit, branches, open_lane, summaries
from fedgrove_schema.events import TokensRetired
from fedgrove_schema.leaf_api import Reply
from fedgrove_schema.operator_api import Leaf, LeafCredentials, Named
from fedgrove_schema.problems import ChangedMeanwhile, NameTaken, NotFound

router = operator_router("/branches/{branch_id}/leaves")

SeenVersion = Annotated[
    int | None, Query(description="The leaf's `token_version` as last read. If it has moved, 409.")
]


@router.post("", status_code=201)
async def create_leaf(
    body: Named,
    branch: OwnBranch,
    operator: CurrentOperator,
    backend: CurrentBackend,
    origin: Origin,
) -> Reply[LeafCredentials]:
    """Add a site. The reply is its credentials file, and cannot be had again."""
    operator.require_proof()
    token = new_token()
    async with backend.outbox.transaction() as transaction:
        await branches.lock(transaction, branch.id)
        leaf_id = await transaction.sql.fetchval(
            """
            INSERT INTO leaves (branch_id, name, token_hash) VALUES ($1, $2, $3)
            ON CONFLICT DO NOTHING RETURNING id
            """,
            *(branch.id, body.name, token_hash(token)),
        )
        if leaf_id is None:
            raise NameTaken(
                f"The branch already has a leaf {body.name!r}; choose another name, or rotate that "
                "leaf's token for a new credentials file."
            )
        await follow_leaves(transaction, branch.id)
        await _audit(transaction, branch, "leaf.created", leaf_id, body.name)
        return Reply(data=await _credentials(transaction, leaf_id, token, origin))


@router.get("")
async def list_leaves(
    branch: OwnBranch, backend: CurrentBackend, limit: Limit = 100, before: UUID | None = None
) -> Reply[list[Leaf]]:
    """The leaves, newest first, with when each was last seen and how many rounds it missed."""
    return Reply(data=await page_of_leaves(backend.pool, branch.id, limit, before))


@router.post("/{leaf_id}/token", status_code=201)
async def rotate_token(
    leaf_id: UUID,
    branch: OwnBranch,
    operator: CurrentOperator,
    backend: CurrentBackend,
    origin: Origin,
    token_version: SeenVersion = None,
) -> Reply[LeafCredentials]:
    """Revoke the leaf's token, if it has one, and give it a new credentials file."""
    operator.require_proof()
    token = new_token()
    async with backend.outbox.transaction() as transaction:
        await _retire(
            transaction, branch, leaf_id, token_version, "leaf.rotated", token_hash(token)
        )
        return Reply(data=await _credentials(transaction, leaf_id, token, origin))


@router.delete("/{leaf_id}/token")
async def revoke_token(
    leaf_id: UUID, branch: OwnBranch, backend: CurrentBackend, token_version: SeenVersion = None
) -> Reply[str]:
    """Shut the leaf out, close its sockets and take its upload out of the open lane."""
    async with backend.outbox.transaction() as transaction:
        await _retire(transaction, branch, leaf_id, token_version, "leaf.revoked")
    return Reply(data="revoked")


@router.delete("/{leaf_id}")
async def delete_leaf(
    leaf_id: UUID, branch: OwnBranch, backend: CurrentBackend, token_version: SeenVersion = None
) -> Reply[str]:
    """Revoke the leaf, and delete its uploads and metrics. Closed rounds still count it."""
    async with backend.outbox.transaction() as transaction:
        await _retire(transaction, branch, leaf_id, token_version, "leaf.deleted")
        await audit.erase_values(transaction, branch.id, leaf_id)
        await summaries.discard(transaction.sql, branch.id)
        await transaction.sql.execute(
            """
            WITH leaf AS (UPDATE leaves SET deleted = true WHERE id = $1),
            reports AS (DELETE FROM metrics WHERE leaf_id = $1)
            UPDATE uploads SET expires_at = least(expires_at, now()) WHERE leaf_id = $1 AND stored
            """,
            leaf_id,
        )
    return Reply(data="deleted")


async def _retire(
    transaction: Transaction,
    branch: Grant,
    leaf_id: UUID,
    seen_version: int | None,
    entry_type: str,
    successor: bytes | None = None,
) -> None:
    """Revoke or replace a token, and withdraw its waiting upload in case the token leaked."""
    state = await branches.lock(transaction, branch.id)
    row = await transaction.sql.fetchrow(
        """
        SELECT name, token_change, token_hash IS NULL FROM leaves
        WHERE branch_id = $1 AND id = $2 AND NOT deleted
        """,
        *(branch.id, leaf_id),
    )
    if row is None:
        raise NotFound("This branch has no such leaf; check its id.")
    name, version, is_revoked = row
    if is_revoked and entry_type == "leaf.revoked":
        return
    if seen_version not in (None, version):
        raise ChangedMeanwhile(
            f"The token of {name!r} has been {'revoked' if is_revoked else 'rotated'} since you "
            "looked, so nothing was changed; look at the leaf again."
        )
    await transaction.sql.execute(
        """
        WITH branch AS (
            UPDATE branches SET token_changes = token_changes + 1 WHERE id = $1
            RETURNING token_changes
        )
        UPDATE leaves SET token_hash = $3, token_change = token_changes,
            rotated_at = clock_timestamp()
        FROM branch WHERE id = $2
        """,
        *(branch.id, leaf_id, successor),
    )
    await open_lane.withdraw(transaction, state, leaf_id)
    await follow_leaves(transaction, branch.id)
    transaction.emit(branch.id, TokensRetired())
    await _audit(transaction, branch, entry_type, leaf_id, name)


async def _credentials(
    transaction: Transaction, leaf_id: UUID, token: str, origin: str
) -> LeafCredentials:
    row = await one_row(
        transaction.sql,
        """
        SELECT l.id, l.name, branch_id, tree_id, owner_id
        FROM leaves l JOIN branches b ON b.id = branch_id JOIN trees t ON t.id = tree_id
        WHERE l.id = $1
        """,
        leaf_id,
    )
    return LeafCredentials(session_token=token, url=origin, **row)


async def _audit(
    transaction: Transaction, branch: Grant, entry_type: str, leaf_id: UUID, name: str
) -> None:
    await audit.record(
        transaction, branch.id, entry_type, branch.operator_id, leaf_id=leaf_id, name=name
    )
