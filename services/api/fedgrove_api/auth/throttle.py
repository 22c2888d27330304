"""Counts attempts to sign in, by name or by address, across all replicas."""

import math

from fastapi import Request

from fedgrove_backend.auth.tokens import token_hash
from fedgrove_backend.backend import Backend
from fedgrove_backend.db.pool import Queryable
from fedgrove_schema.problems import Throttled


def address_of(request: Request) -> str:
    return request.client.host if request.client else ""


async def count(backend: Backend, source: str, limit: int, what: str) -> None:
    """Count an attempt before it is checked, so that concurrent ones all count."""
    await backend.pool.execute("DELETE FROM guesses WHERE expires_at <= now()")
    so_far, left_s = await backend.pool.fetchrow(
        """
        INSERT INTO guesses VALUES ($1, 1, now() + $2 * interval '1 s')
        ON CONFLICT (source) DO UPDATE SET count = guesses.count + 1
        RETURNING count, date_part('epoch', expires_at - now())
        """,
        *(token_hash(source), backend.settings.sign_in_window_s),
    )
    if so_far > limit:
        raise Throttled(
            f"There have been too many {what}; try again in {math.ceil(left_s / 60)} min, "
            "or ask an admin for a sign-in link.",
            retry_after_s=max(math.ceil(left_s), 1),
        )


async def forgive_one(database: Queryable, source: str) -> None:
    query = "UPDATE guesses SET count = count - 1 WHERE source = $1"
    await database.execute(query, token_hash(source))


async def forgive_all(database: Queryable, source: str) -> None:
    await database.execute("DELETE FROM guesses WHERE source = $1", token_hash(source))
