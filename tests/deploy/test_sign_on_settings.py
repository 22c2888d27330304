"""Single sign-on's settings: checked at the start, and passed on by compose and the chart."""

import pytest
import typer

from tests.deploy.manifests import ComposeProject, of_kind, pod_environment, pods, render, selected
from tests.deploy.test_settings import GOOD, read

SIGN_ON = {
    "FEDGROVE_OIDC_ISSUER": "https://login.example.org/realms/staff",
    "FEDGROVE_OIDC_CLIENT_ID": "fedgrove",
    "FEDGROVE_OIDC_CLIENT_SECRET": "hidden",
}


@pytest.mark.parametrize(
    ("others", "name", "value", "remedy"),
    [
        (SIGN_ON, "OIDC_ISSUER", "http://login.example.org", "https://"),
        (SIGN_ON, "OIDC_ISSUER", "https://fedgrove:hidden@login.example.org", "https://"),
        (SIGN_ON, "OIDC_ISSUER", "https://a.example/.well-known/openid-configuration", "before"),
        (SIGN_ON, "OIDC_CLIENT_ID", "", "required"),
        (SIGN_ON, "OIDC_CLIENT_SECRET", "", "required"),
        (SIGN_ON, "OIDC_SCOPES", "openid,profile", "spaces"),
        ({}, "OIDC_CLIENT_SECRET", "hidden", "FEDGROVE_OIDC_ISSUER"),
        ({}, "OIDC_ADMIN_GROUP", "chiefs", "FEDGROVE_OIDC_ISSUER"),
        ({}, "PASSWORD_SIGN_IN", "false", "FEDGROVE_OIDC_ISSUER"),
    ],
)
def test_a_bad_setting_is_named_and_not_shown(monkeypatch, capsys, others, name, value, remedy):
    with pytest.raises(typer.Exit):
        read(monkeypatch, GOOD | others | {f"FEDGROVE_{name}": value})
    message = capsys.readouterr().err
    assert message.startswith(f"Error: The settings are invalid: FEDGROVE_{name}: ")
    assert remedy in message
    assert "hidden" not in message


def test_compose_passes_them_to_an_api_that_can_reach_the_provider(tmp_path):
    project = ComposeProject(tmp_path)
    (tmp_path / "settings.env").write_text("".join(f"{k}={v}\n" for k, v in SIGN_ON.items()))
    api = project.services()["api"]
    assert api["environment"].items() >= SIGN_ON.items()
    assert "default" in api["networks"]


def test_the_chart_gives_only_the_api_the_secret_and_a_way_to_the_provider(monkeypatch):
    documents = render("sign-on")
    secrets = {"fedgrove": GOOD | {"FEDGROVE_ADMIN_API_KEY": ""}, "sign-on": {"client-secret": "s"}}
    given = {name: pod_environment(pod, secrets) for name, pod in pods(documents).items()}
    assert [name for name, each in given.items() if "FEDGROVE_OIDC_CLIENT_SECRET" in each] == [
        "api"
    ]
    settings = read(monkeypatch, given["api"])
    assert (settings.oidc_admin_group, settings.oidc_user_group) == ("fedgrove-admins", None)
    assert not settings.password_sign_in

    policies = {each["metadata"]["name"]: each for each in of_kind(documents, "NetworkPolicy")}
    policy = policies["fedgrove-sign-on"]["spec"]
    (rule,) = policy["egress"]
    assert selected(documents, policy["podSelector"]) == {"api"}
    assert rule["to"] == [{"ipBlock": {"cidr": "10.30.0.7/32"}}]
    assert [each["port"] for each in rule["ports"]] == [443, 8443]
