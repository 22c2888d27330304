"""A browser's session: its cookie, and the token that shows a request came from our own page."""

import hmac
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
#: How long a session that began with a link is not asked for its password.
_LINK_VOUCHES_S = 15 * 60


class SessionCookie:
    def __init__(self, request: Request, backend: Backend) -> None:
        self._request, self._settings = request, backend.settings
        self._secure = (self._settings.public_url or request.url.scheme).startswith("https")
        # Browsers share cookies between ports, so stacks on one machine need different names.
        stack = token_hash(f"cookie {self._settings.secret.get_secret_value()}").hex()[:8]
        self._name = f"{'__Host-' if self._secure else ''}fedgrove-{stack}"
        self.token = request.cookies.get(self._name, "")
        self.ttl_s = self._settings.session_ttl_s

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
        self, transaction: Transaction, response: Response, account_id: UUID, by_link: bool
    ) -> None:
        token, ttl_s = new_token(), self.ttl_s
        await transaction.sql.execute(
            """
            WITH ended AS (DELETE FROM sessions WHERE token_hash = $1 OR expires_at < now())
            INSERT INTO sessions VALUES ($2, $3, $4, now() + $5 * interval '1 s')
            """,
            *(token_hash(self.token), token_hash(token), account_id, by_link, ttl_s),
        )
        means = "link" if by_link else "password"
        await audit.record(transaction, None, "account.signed_in", account_id, by=means)
        response.set_cookie(self._name, token, ttl_s, secure=self._secure, httponly=True)

    async def end(self, backend: Backend, response: Response) -> None:
        query = "DELETE FROM sessions WHERE token_hash = $1"
        await backend.pool.execute(query, token_hash(self.token))
        response.delete_cookie(self._name, secure=self._secure, httponly=True)


async def signed_in(database: Queryable, cookie: SessionCookie) -> Caller:
    row = await database.fetchrow(
        """
        SELECT o.id, o.name, is_admin, token_hash,
            by_link AND expires_at > now() + $2 * interval '1 s'
        FROM sessions JOIN operators o ON o.id = operator_id
        WHERE token_hash = $1 AND expires_at > now()
        """,
        *(token_hash(cookie.token), cookie.ttl_s - _LINK_VOUCHES_S),
    )
    if row is None:
        raise Unauthorized("You are signed out; sign in again.")
    return Caller(*row)
