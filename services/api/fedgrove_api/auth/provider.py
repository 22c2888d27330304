"""Talks to the OpenID provider, through Authlib.

Its metadata and keys are fetched for each sign-in. So a rotated or withdrawn key counts at once on
every replica, and no browser is sent to a provider that is down.
"""

import asyncio
import logging
import re
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import cache
from typing import Any, NamedTuple

lazy import httpx2
lazy from authlib.common.errors import AuthlibBaseError
lazy from authlib.integrations.base_client import InvalidIDTokenError, MismatchingIssuerError
lazy from authlib.integrations.starlette_client import StarletteIntegration, StarletteOAuth2App

from fedgrove_backend import tls
from fedgrove_backend.failures import Misconfigured, ServerFault
from fedgrove_backend.settings import Settings, is_private_channel
from fedgrove_schema.problems import Forbidden, NotFound

logger = logging.getLogger(__name__)

_PATIENCE_S = 15
#: How far the provider's clock may be from ours.
_CLOCK_SKEW_S = 60
_ENDPOINTS = ("authorization_endpoint", "token_endpoint", "jwks_uri")
_PROVIDER = "The sign-on provider"


class Challenge(NamedTuple):
    """The random values that tie the provider's answer to one attempt."""

    state: str
    nonce: str
    code_verifier: str


class Identity(NamedTuple):
    """What a valid ID token says."""

    issuer: str
    subject: str
    #: None if the token lacks the claim, which may be a slip in the settings.
    groups: frozenset[str] | None
    #: What the provider calls the person. These may name a new account, and never find one.
    names: list[str]
    #: How long before the token the person last authenticated, by the provider's own clock.
    authenticated_s_ago: float | None


async def authorization_url(
    settings: Settings, return_url: str, challenge: Challenge, *, afresh: bool
) -> str:
    """With `afresh`, the provider is told to authenticate even someone who is signed in there."""
    again = {"prompt": "login", "max_age": "0"} if afresh else {}
    async with _connected(settings) as client:
        request = await client.create_authorization_url(return_url, **challenge._asdict(), **again)
    return str(request["url"])


async def identify(
    settings: Settings, return_url: str, challenge: Challenge, code: str
) -> Identity:
    """Exchange a code. Authlib checks the signature, issuer, audience, expiry and nonce."""
    async with _connected(settings) as client:
        token = await client.fetch_access_token(
            return_url, code=code, code_verifier=challenge.code_verifier
        )
        claims = await client.parse_id_token(token, challenge.nonce, leeway=_CLOCK_SKEW_S)
    if not claims or not re.fullmatch("[ -~]{1,255}", claims["sub"]):
        raise _rejected("it has no ID token with a valid subject")
    return _identity(claims, settings.oidc_groups_claim)


def refusal(error: object) -> Forbidden:
    """Explain an OAuth error code. The text that comes with one is not shown."""
    code = error if isinstance(error, str) and re.fullmatch("[a-z_]{1,50}", error) else "no code"
    remedy = {
        "access_denied": "try again, or ask whoever runs it to let you use Fedgrove",
        "invalid_client": "have an admin check FEDGROVE_OIDC_CLIENT_ID and its secret",
        "invalid_scope": "have an admin check FEDGROVE_OIDC_SCOPES",
    }.get(code, "try again, or have an admin check how Fedgrove is registered there")
    return Forbidden(f"{_PROVIDER} refused ({code}); {remedy}.", "sign_on_refused")


def _identity(claims: Mapping[str, Any], groups_claim: str) -> Identity:
    claimed = claims.get(groups_claim)
    groups = claimed if isinstance(claimed, list) else [claimed]  # Some send a lone group bare.
    names = (claims.get(key) for key in ("preferred_username", "email", "name"))
    return Identity(
        claims["iss"],
        claims["sub"],
        None if claimed is None else frozenset(group for group in groups if isinstance(group, str)),
        [name for name in names if isinstance(name, str)],
        claims["iat"] - claims["auth_time"] if claims.get("auth_time") else None,
    )


@asynccontextmanager
async def _connected(settings: Settings) -> AsyncIterator[StarletteOAuth2App]:
    """Yield a client, and turn whatever goes wrong into a problem that a visitor may read."""
    client = _client(settings)
    try:
        async with asyncio.timeout(_PATIENCE_S):
            _adapt(client, await client.load_server_metadata())
            yield client
    except MismatchingIssuerError as error:
        raise _misconfigured("names another issuer", error) from None
    except InvalidIDTokenError as error:
        raise _rejected(f"{error.error}: {error.description}".strip(": .")[:200]) from None
    except AuthlibBaseError as error:
        logger.warning("%s refused a code: %.300r", _PROVIDER, error.error)
        raise refusal(error.error) from None
    except (httpx2.HTTPError, TimeoutError) as error:
        if isinstance(error, httpx2.HTTPStatusError) and not error.response.is_server_error:
            raise _misconfigured(f"answered {error.response.status_code}", error) from None
        raise tls.refused_handshake(_PROVIDER, error) or ServerFault(
            f"{_PROVIDER} cannot be reached; try again shortly.", detail=repr(error)
        ) from None
    except (ValueError, TypeError, AttributeError, KeyError, httpx2.InvalidURL) as error:
        # Authlib takes the shape of the provider's JSON on trust.
        raise _misconfigured("does not answer as OpenID Connect requires", error) from None


def _client(settings: Settings) -> StarletteOAuth2App:
    if not (settings.oidc_issuer and settings.oidc_client_secret):
        raise NotFound("This server has no single sign-on; use a password or a sign-in link.")
    return StarletteOAuth2App(
        StarletteIntegration("provider"),
        issuer=settings.oidc_issuer,
        server_metadata_url=f"{settings.oidc_issuer.rstrip('/')}/.well-known/openid-configuration",
        client_id=settings.oidc_client_id,
        client_secret=settings.oidc_client_secret.get_secret_value(),
        client_kwargs={
            "scope": settings.oidc_scopes,
            "code_challenge_method": "S256",
            "verify": _trust(),
            "timeout": _PATIENCE_S,
        },
    )


def _adapt(client: StarletteOAuth2App, metadata: Mapping[str, Any]) -> None:
    if plain := [name for name in _ENDPOINTS if not is_private_channel(metadata[name])]:
        raise Misconfigured(f"{_PROVIDER}'s {plain[0]} is not HTTPS; have it served over TLS.")
    methods = metadata.get("token_endpoint_auth_methods_supported") or ["client_secret_basic"]
    if "client_secret_basic" not in methods:
        client.client_kwargs["token_endpoint_auth_method"] = "client_secret_post"


@cache
def _trust() -> ssl.SSLContext:
    """A context of its own, because HTTPX sets an ALPN on it that PostgreSQL would refuse."""
    return tls.server_trust.__wrapped__()


def _misconfigured(fault: str, error: Exception) -> Misconfigured:
    message = f"{_PROVIDER} {fault}; have an admin check FEDGROVE_OIDC_ISSUER and the API's log."
    return Misconfigured(message, detail=f"{type(error).__name__}: {error}")


def _rejected(why: str) -> Forbidden:
    logger.warning("%s's answer was rejected: %r", _PROVIDER, why)
    return Forbidden(
        f"{_PROVIDER}'s answer is not valid ({why}); try again, or have an admin check the "
        "server's clock and sign-on settings.",
        "bad_id_token",
    )
