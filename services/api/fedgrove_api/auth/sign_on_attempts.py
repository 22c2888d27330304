"""Remembers why a browser was sent to the provider, so that any replica can take it back once."""

import time
from typing import Literal, NamedTuple

from fastapi import Request, Response

from fedgrove_api.auth.provider import Challenge, Identity
from fedgrove_api.auth.sessions import SessionCookie
from fedgrove_backend.auth.tokens import new_token, token_hash
from fedgrove_backend.backend import Backend
from fedgrove_schema.problems import Forbidden

#: To begin a session, to prove who holds one, or to give its account a subject.
type Purpose = Literal["sign_in", "prove", "connect"]

_LIFE_S = 10 * 60
#: A token's times are whole seconds.
_ROUNDING_S = 2


class Attempt(NamedTuple):
    purpose: Purpose
    next_path: str
    challenge: Challenge
    #: When it began, on this process's monotonic clock.
    started_at: float

    def saw_authentication(self, identity: Identity) -> bool:
        """Whether the person authenticated during this attempt, whatever the two clocks say."""
        age_s = identity.authenticated_s_ago
        return age_s is not None and age_s <= time.monotonic() - self.started_at + _ROUNDING_S


class BrowserAttempts:
    """One browser's attempts, tied to it by a cookie. Each of its tabs can have one."""

    def __init__(self, request: Request, backend: Backend) -> None:
        self._pool, self._session = backend.pool, SessionCookie(request, backend)
        self._cookie_name = f"{self._session.name}-sign-on"
        self._token = request.cookies.get(self._cookie_name) or new_token()

    def challenge(self, state: str) -> Challenge:
        """The nonce and the verifier follow from the cookie, so the database holds no secret."""
        return Challenge(state, self._hash("nonce", state).hex(), self._hash("pkce", state).hex())

    async def begin(self, response: Response, state: str, purpose: Purpose, next_path: str) -> None:
        await self._pool.execute(
            """
            WITH expired AS (
                DELETE FROM sign_on_attempts WHERE started_at < now() - $5 * interval '1 s'
            )
            INSERT INTO sign_on_attempts VALUES ($1, $2, $3, $4)
            """,
            *(self._hash("attempt", state), purpose, token_hash(self._session.token)),
            *(next_path, _LIFE_S),
        )
        # SameSite is Lax, as the browser comes back from another site.
        secure = self._session.secure
        response.set_cookie(self._cookie_name, self._token, _LIFE_S, secure=secure, httponly=True)

    async def finish(self, state: str) -> Attempt:
        """Use an attempt up. One that acts for a session must come back to that same session."""
        row = await self._pool.fetchrow(
            """
            DELETE FROM sign_on_attempts
            WHERE attempt_hash = $1 AND (purpose = 'sign_in' OR session_hash = $2)
            AND started_at > now() - $3 * interval '1 s'
            RETURNING purpose, next_path, date_part('epoch', now() - started_at)
            """,
            *(self._hash("attempt", state), token_hash(self._session.token), _LIFE_S),
        )
        if row is None:
            raise Forbidden(
                "This sign-in has been used, has expired or began in another browser; start again.",
                "bad_state",
            )
        return Attempt(row[0], row[1], self.challenge(state), time.monotonic() - row[2])

    def _hash(self, use: str, state: str) -> bytes:
        return token_hash(f"{use} {token_hash(self._token).hex()} {state}")
