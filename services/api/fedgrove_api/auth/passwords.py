"""Hashes and checks passwords, and throttles those who guess them."""

import asyncio
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from uuid import UUID

from argon2 import PasswordHasher
from argon2.exceptions import VerifyMismatchError
from fastapi import Request

from fedgrove_api.auth import throttle
from fedgrove_backend.backend import Backend
from fedgrove_backend.db.pool import Queryable
from fedgrove_backend.settings import Settings
from fedgrove_schema.accounts import login_of
from fedgrove_schema.problems import Forbidden

_ARGON2 = PasswordHasher(parallelism=1)
# Only one hash runs at a time, as each takes 64 MiB and sign-ins must not starve the rounds.
_HASHING = ThreadPoolExecutor(1, "argon2")
#: A hospital's staff share an address, so an address gets this many times a name's attempts.
_NAMES_PER_ADDRESS = 10


def require_enabled(settings: Settings) -> None:
    if not settings.password_sign_in:
        raise Forbidden("This server takes no passwords; use single sign-on.", "passwords_off")


async def hash_of(password: str) -> str:
    return await asyncio.wrap_future(_HASHING.submit(_ARGON2.hash, _spelled(password)))


async def check(backend: Backend, name: str, password: str, request: Request) -> UUID | None:
    """Return the account's id if this is its password. An unknown name takes just as long."""
    require_enabled(backend.settings)
    login, limit = login_of(name), backend.settings.sign_in_attempts
    by_address = f"address {throttle.address_of(request)}"
    await throttle.count(backend, by_address, limit * _NAMES_PER_ADDRESS, "wrong passwords")
    await throttle.count(backend, f"name {login}", limit, "wrong passwords")
    row = await backend.pool.fetchrow(
        "SELECT id, password_hash FROM operators WHERE login = $1 AND password_hash IS NOT NULL",
        login if login.isprintable() else "",
    )
    if row is None:
        await hash_of(password)
        return None
    try:
        await asyncio.wrap_future(_HASHING.submit(_ARGON2.verify, row[1], _spelled(password)))
    except VerifyMismatchError:
        return None
    await forget_guesses(backend.pool, name)
    await throttle.forgive_one(backend.pool, by_address)
    account_id: UUID = row[0]
    return account_id


async def forget_guesses(database: Queryable, name: str) -> None:
    await throttle.forgive_all(database, f"name {login_of(name)}")


def _spelled(password: str) -> bytes:
    """Normalise a password, because keyboards differ in how they encode an accented letter."""
    return unicodedata.normalize("NFKC", password).encode(errors="replace")
