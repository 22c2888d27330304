"""One-time links that sign an operator in to the dashboard."""

from typing import NamedTuple
from uuid import UUID

from fedgrove_backend.auth.tokens import new_token, token_hash
from fedgrove_backend.db.pool import Queryable
from fedgrove_schema.accounts import SignInLink
from fedgrove_schema.problems import Forbidden


class LinkHolder(NamedTuple):
    account_id: UUID
    #: Whether this is an invited operator, who has yet to choose a password.
    needs_password: bool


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


async def redeem(database: Queryable, token: str) -> LinkHolder:
    row = await database.fetchrow(
        """
        DELETE FROM sign_in_links USING operators
        WHERE token_hash = $1 AND expires_at > now() AND id = operator_id
        RETURNING id, password_hash IS NULL AND NOT is_admin
        """,
        token_hash(token),
    )
    if row is None:
        raise Forbidden(
            "This link has been used, replaced or has expired; get a new one from an admin, "
            "or with `fedgrove sign-in`.",
            "dead_link",
        )
    return LinkHolder(*row)
