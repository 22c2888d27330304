"""Recognises a leaf by its token."""

import math
from collections.abc import Collection
from typing import NamedTuple
from uuid import UUID

from fedgrove_backend.auth.tokens import token_hash
from fedgrove_backend.db.batching import Batcher
from fedgrove_backend.db.pool import Pool, Queryable
from fedgrove_schema.problems import NotFound, Unauthorized


class LeafIdentity(NamedTuple):
    id: UUID
    branch_id: UUID
    tree_id: UUID
    #: The branch's count of token changes at the moment when this leaf was authenticated.
    token_changes: int

    def require_branch(self, branch_id: UUID) -> None:
        if branch_id != self.branch_id:
            raise NotFound("This leaf has no such branch; check its credentials file.")


class LeafAuth:
    """Checks tokens without a cache, so a revoked one fails at once on every replica."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._lookups = Batcher(self._look_up)

    async def identify(self, credential: str) -> LeafIdentity:
        leaf_id, _, token = credential.partition(":")
        try:
            leaf = await self._lookups.submit(None, (UUID(leaf_id), token_hash(token)))
        except ValueError:
            leaf = None
        if leaf is None:
            raise Unauthorized(
                "The leaf's id or token is missing, wrong or revoked; check that the credentials "
                "file is this server's, and is the leaf's latest."
            )
        return leaf

    async def _look_up(
        self, _: None, claims: list[tuple[UUID, bytes]]
    ) -> list[LeafIdentity | None]:
        rows = await self._pool.fetch(
            """
            WITH known AS (
                SELECT l.id, l.token_hash, l.branch_id, b.tree_id, b.token_changes
                FROM unnest($1::uuid[], $2::bytea[]) AS claim (id, token_hash)
                JOIN leaves l USING (id, token_hash) JOIN branches b ON b.id = l.branch_id
            ), seen AS (
                -- At most one write in ten seconds for a leaf, and never a wait for a lock.
                UPDATE leaves SET last_seen_at = now() WHERE id IN (
                    SELECT id FROM leaves WHERE id IN (SELECT id FROM known)
                    AND coalesce(last_seen_at < greatest(now() - interval '10 s', rotated_at), true)
                    FOR NO KEY UPDATE SKIP LOCKED
                )
            )
            SELECT * FROM known
            """,
            *zip(*claims, strict=True),
        )
        leaves = {(row[0], row[1]): LeafIdentity(row[0], *row[2:]) for row in rows}
        return [leaves.get(claim) for claim in claims]


async def retired(database: Queryable, leaves: Collection[LeafIdentity]) -> set[LeafIdentity]:
    """Return the leaves whose tokens have been rotated, revoked or deleted since they were seen."""
    if not leaves:
        return set()
    query = "SELECT id, token_change FROM leaves WHERE id = ANY($1)"
    rows = await database.fetch(query, [leaf.id for leaf in leaves])
    changed_at = {row[0]: row[1] for row in rows}
    return {leaf for leaf in leaves if changed_at.get(leaf.id, math.inf) > leaf.token_changes}


async def require_current(database: Queryable, leaf: LeafIdentity, token_changes: int) -> None:
    """Raise if the leaf's token was revoked during a long request.

    This makes no query unless some token of the branch has changed since the request began.
    """
    if token_changes != leaf.token_changes and await retired(database, [leaf]):
        raise Unauthorized("The leaf's token has just been revoked; ask for new credentials.")
