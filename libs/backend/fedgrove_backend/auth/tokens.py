"""Secrets that are shown once and stored only as hashes."""

import hashlib
import secrets


def new_token() -> str:
    return secrets.token_urlsafe(32)


def token_hash(token: str) -> bytes:
    """A token is 256 random bits, so a fast hash protects it as well as a slow one would."""
    return hashlib.sha256(token.encode(errors="replace")).digest()
