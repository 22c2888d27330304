"""One-time links that sign an operator in to the dashboard."""

from datetime import datetime
from uuid import UUID

from fedgrove_backend.auth.tokens import new_token, token_hash
from fedgrove_backend.db.pool import Queryable
from fedgrove_schema.accounts import SignInLink
from fedgrove_schema.problems import Forbidden


async def unused_until(database: Queryable, account_id: UUID) -> datetime | None:
    """Return when the account's link expires, if it has one that still works."""
    query = "SELECT expires_at FROM sign_in_links WHERE operator_id = $1 AND expires_at > now()"
    expires_at: datetime | None = await database.fetchval(query, account_id)
    return expires_at


async def issue(database: Queryable, account_id: UUID, origin: str, life_s: float) -> SignInLink:
    """Make a link, in place of any that the account had."""
    token = new_token()
    expires_at = await database.fetchval(
        """
        WITH earlier AS (DELETE FROM sign_in_links WHERE operator_id = $2 OR expires_at < now())
        INSERT INTO sign_in_links VALUES ($1, $2, now() + $3 * interval '1 s')
        RETURNING expires_at
        """,
        *(token_hash(token), account_id, life_s),
    )
    # Browsers do not send a URL's fragment, so the token stays out of proxies' logs.
    return SignInLink(url=f"{origin}/sign-in/link#{token}", expires_at=expires_at)


async def redeem(database: Queryable, token: str) -> UUID:
    """Use a link up, and return its account's id."""
    account_id: UUID | None = await database.fetchval(
        """
        DELETE FROM sign_in_links WHERE token_hash = $1 AND expires_at > now()
        RETURNING operator_id
        """,
        token_hash(token),
    )
    if account_id is None:
        raise Forbidden(
            "This link has been used, replaced or has expired; get a new one from an admin, "
            "or with `fedgrove sign-in`.",
            "dead_link",
        )
    return account_id
