"""A sign-on provider that cannot be reached or trusted."""

import asyncio
import socket

import pytest
from pydantic import SecretStr

from fedgrove_api.auth.provider import Challenge, authorization_url
from fedgrove_backend.settings import Settings
from fedgrove_schema.problems import Unavailable
from tests.support.provider import Provider


def begin(issuer):
    settings = Settings.model_construct(
        oidc_issuer=issuer, oidc_client_id="fedgrove", oidc_client_secret=SecretStr("hidden")
    )
    asyncio.run(authorization_url(settings, "/return", Challenge("a", "b", "c"), afresh=False))


def test_a_certificate_from_an_unknown_ca_is_refused_with_the_remedy(tmp_path):
    with Provider(tmp_path) as provider, pytest.raises(Unavailable, match="SSL_CERT_FILE"):
        begin(provider.url)


def test_a_provider_that_is_not_listening_is_said_to_be_out_of_reach():
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(Unavailable, match="cannot be reached"):
            begin(f"https://127.0.0.1:{silent.getsockname()[1]}")
