"""Settings as people put them in a Secret or a `.env` file."""

import os

import pytest
import typer

from fedgrove_cli.serving import read_settings

GOOD = {
    "FEDGROVE_DATABASE_URL": "postgresql://fedgrove:hidden@127.0.0.1:1,127.0.0.2:1/fedgrove",
    "FEDGROVE_BROKER_URL": "amqps://fedgrove:hidden@127.0.0.1:1/",
    "FEDGROVE_STORAGE_URL": "https://127.0.0.1:1/",
    "FEDGROVE_STORAGE_ACCESS_KEY": "fedgrove",
    "FEDGROVE_STORAGE_SECRET_KEY": "hidden",
    "FEDGROVE_SECRET": "hidden" * 6,
    "FEDGROVE_REQUIRE_TLS": "true",
}


def read(monkeypatch, variables):
    monkeypatch.setattr(os, "environ", variables)
    return read_settings()


def test_the_newline_that_echo_leaves_in_a_secret_changes_nothing(monkeypatch):
    echoed = {name: f"{value}\n" for name, value in GOOD.items() if "TLS" not in name}
    assert read(monkeypatch, GOOD | echoed) == read(monkeypatch, GOOD)


def test_the_case_of_the_public_urls_scheme_changes_nothing(monkeypatch):
    settings = read(monkeypatch, GOOD | {"FEDGROVE_PUBLIC_URL": "HTTPS://fedgrove.example.org"})
    assert settings.public_url == "https://fedgrove.example.org"


@pytest.mark.parametrize(
    ("name", "value", "remedy"),
    [
        ("BROKER_URL", "amqp://fedgrove:hidden@127.0.0.1:1/", "amqps://"),
        ("STORAGE_URL", "http://127.0.0.1:1", "FEDGROVE_REQUIRE_TLS"),
        ("DATABASE_URL", "host=127.0.0.1 password=hidden", "postgresql://"),
        ("DATABASE_URL", "postgresql://fedgrove:hidden/1@127.0.0.1:1/fedgrove", "percent-encode"),
        ("BROKER_URL", "amqps://fedgrove:hidden#1@127.0.0.1:1/", "percent-encode"),
        ("BROKER_URL", "amqps://fedgrove:[hidden]@127.0.0.1:1/", "percent-encode"),
        ("STORAGE_URL", "https://127.0.0.1:1/bucket", "FEDGROVE_STORAGE_BUCKET"),
        ("SECRET", "hidden", "32"),
        ("PUBLIC_URL", "fedgrove.example.org", "https://"),
    ],
)
def test_a_bad_one_is_named_and_not_shown(monkeypatch, capsys, name, value, remedy):
    with pytest.raises(typer.Exit):
        read(monkeypatch, GOOD | {f"FEDGROVE_{name}": value})
    message = capsys.readouterr().err
    assert f"FEDGROVE_{name}: " in message
    assert remedy in message
    assert "hidden" not in message
