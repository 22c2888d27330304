"""A browser's session: its cookie, and the token that shows a request came from our own page."""

import hmac
from typing import Literal
from uuid import UUID

from fastapi import Request, Response

from fedgrove_api.auth.callers import Caller
from fedgrove_backend.auth.tokens import new_token, token_hash
from fedgrove_backend.backend import Backend
from fedgrove_backend.db.pool import Queryable
from fedgrove_backend.events.outbox import Transaction
from fedgrove_backend.federation import audit
from fedgrove_schema.problems import Forbidden, Unauthorized

CSRF_HEADER = "x-csrf-token"
type Means = Literal["password", "link", "single sign-on"]
#: How long a proof of identity lasts, so that a series of changes asks for it once.
PROOF_S = 5 * 60
#: How long a sign-in link counts as a proof. Its holder may have no other.
_LINK_PROOF_S = 15 * 60


class SessionCookie:
    def __init__(self, request: Request, backend: Backend) -> None:
        self._request, self.settings = request, backend.settings
        self.secure = (self.settings.public_url or request.url.scheme).startswith("https")
        # Browsers share cookies between ports, so stacks on one machine need different names.
        stack = token_hash(f"cookie {self.settings.secret.get_secret_value()}").hex()[:8]
        self.name = f"{'__Host-' if self.secure else ''}fedgrove-{stack}"
        self.token = request.cookies.get(self.name, "")

    @property
    def csrf_token(self) -> str:
        return token_hash(f"csrf {self.token}").hex()

    def require_own_page(self) -> None:
        """Guard against CSRF. Another site can make a browser send cookies, but no header."""
        headers = self._request.headers
        given = token_hash(headers.get(CSRF_HEADER, ""))
        own = hmac.compare_digest(given, token_hash(self.csrf_token))
        if not own or headers.get("sec-fetch-site", "same-origin") != "same-origin":
            raise Forbidden(
                "This page is from an earlier sign-in or another site; reload it.", "csrf"
            )

    async def begin(
        self, transaction: Transaction, response: Response, account_id: UUID, means: Means
    ) -> None:
        """Of the means, only a link is also a proof: a browser may remember the other two."""
        token, ttl_s = new_token(), self.settings.session_ttl_s
        await transaction.sql.execute(
            """
            WITH ended AS (DELETE FROM sessions WHERE token_hash = $1 OR expires_at < now())
            INSERT INTO sessions (token_hash, operator_id, by_link, by_provider, expires_at)
            VALUES ($2, $3, $4, $5, now() + $6 * interval '1 s')
            """,
            *(token_hash(self.token), token_hash(token), account_id),
            *(means == "link", means == "single sign-on", ttl_s),
        )
        if means == "link":
            await _trust_for(transaction.sql, token_hash(token), _LINK_PROOF_S)
        await audit.record(transaction, None, "account.signed_in", account_id, by=means)
        response.set_cookie(self.name, token, ttl_s, secure=self.secure, httponly=True)

    async def end(self, backend: Backend, response: Response) -> None:
        query = "DELETE FROM sessions WHERE token_hash = $1"
        await backend.pool.execute(query, token_hash(self.token))
        response.delete_cookie(self.name, secure=self.secure, httponly=True)


async def prove(transaction: Transaction, caller: Caller, means: Means) -> None:
    """Record that the session's holder has just shown who they are."""
    await _trust_for(transaction.sql, caller.session, PROOF_S)
    await audit.record(transaction, None, "account.confirmed", caller.id, by=means)


async def _trust_for(database: Queryable, session: bytes | None, life_s: int) -> None:
    query = "UPDATE sessions SET proven_until = now() + $2 * interval '1 s' WHERE token_hash = $1"
    await database.execute(query, session, life_s)


async def holder(database: Queryable, cookie: SessionCookie) -> Caller | None:
    """A session works only while the server still accepts the means by which it began."""
    row = await database.fetchrow(
        """
        SELECT o.id, o.name, is_admin, token_hash, proven, by_link AND proven AND $2
        FROM sessions JOIN operators o ON o.id = operator_id,
            coalesce(proven_until > now(), false) AS proven
        WHERE token_hash = $1 AND expires_at > now()
        AND CASE WHEN by_provider THEN issuer = $3 ELSE by_link OR $2 END
        """,
        *(token_hash(cookie.token), cookie.settings.password_sign_in, cookie.settings.oidc_issuer),
    )
    return Caller(*row) if row else None


async def signed_in(database: Queryable, cookie: SessionCookie) -> Caller:
    caller = await holder(database, cookie)
    if caller is None:
        raise Unauthorized("You are signed out; sign in again.")
    return caller
