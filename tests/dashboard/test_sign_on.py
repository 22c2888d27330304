"""Single sign-on, in a browser and against a real provider."""

import base64
import json
import re
import shlex
import time
import uuid

import pytest
from playwright.sync_api import expect

from tests.dashboard.conftest import KEEP_THE_LAST_TOAST, PATIENCE_MS
from tests.dashboard.steps import dialog, expect_toast, press
from tests.dashboard.test_every_page import faults_of
from tests.support.accounts import PASSWORD, Person
from tests.support.command import Command
from tests.support.federation import api, data, failure
from tests.support.pages import code_blocks
from tests.support.provider import Provider, new_key, signed
from tests.support.replica import Replica
from tests.support.visitor import Visitor

GROUPS = {"FEDGROVE_OIDC_USER_GROUP": "staff", "FEDGROVE_OIDC_ADMIN_GROUP": "chiefs"}


@pytest.fixture(scope="module")
def running_provider(tmp_path_factory):
    with Provider(tmp_path_factory.mktemp("provider")) as provider:
        yield provider


@pytest.fixture
def provider(running_provider):
    running_provider.behave()
    return running_provider


@pytest.fixture(scope="module")
def replicas(stack, running_provider):
    settings = running_provider.settings | GROUPS
    strict = Replica(stack, **settings, FEDGROVE_PASSWORD_SIGN_IN="false")
    with Replica(stack, **settings) as usual, strict:
        yield usual, strict


@pytest.fixture
def server(replicas):
    return replicas[0].url


@pytest.fixture
def passwordless(replicas):
    return replicas[1].url


@pytest.fixture
def window(browser, server, provider):
    """Open a window on the server that has single sign-on, signed in if given a subject."""
    contexts, faults = [], []

    def open_window(subject=None, path="/"):
        context = browser.new_context(base_url=server, ignore_https_errors=True)
        contexts.append(context)
        context.set_default_timeout(PATIENCE_MS)
        context.add_init_script(KEEP_THE_LAST_TOAST)
        context.on("weberror", lambda failure: faults.append(failure.error))
        context.on("console", lambda log: "Security Policy" in log.text and faults.append(log.text))
        page = context.new_page()
        page.goto(path)
        if subject:
            sign_on(page, subject)
        return page

    yield open_window
    for context in contexts:
        context.close()
    assert faults == []


def authenticate(page, subject):
    page.locator("#subject-input").fill(subject)
    page.locator("#subject-input").press("Enter")


def sign_on(page, subject):
    if page.url.partition("?")[0].endswith("/sign-in"):
        page.get_by_role("link", name="Use single sign-on").click()
    else:
        page.goto("/sign-in/provider")
    authenticate(page, subject)
    page.wait_for_url(lambda url: "/oauth2/" not in url)


def way_back(visitor, provider, subject):
    """Go to the provider without a browser, and return the URL to which it sends one back."""
    there = visitor.http.get("/sign-in/provider").headers["location"]
    with api(provider.url, trust=provider.trust) as http:
        return http.post(there, data={"sub": subject}).headers["location"]


def account_of(operator, subject):
    (account,) = (each for each in operator.accounts() if each.subject == subject)
    return account


def test_groups_give_an_account_and_admin_rights_and_take_them_back(
    window, provider, operator, server
):
    name = f"Zoë {uuid.uuid4().hex[:8]}"
    subject = provider.person(preferred_username=name, groups=["staff"])
    page = window(subject, "/account")
    expect(page.locator("h1")).to_have_text(name)
    assert "prompt" not in provider.asked
    page.goto("/")
    expect(page.get_by_text("Start with a tree")).to_be_visible()

    provider.person(subject, preferred_username="renamed", groups="chiefs")
    sign_on(page, subject)
    expect(page.get_by_role("link", name="Accounts")).to_be_visible()
    provider.person(subject, groups=["staff", "chiefs-deputies"])
    sign_on(page, subject)
    account = account_of(operator, subject)
    assert (account.name, account.is_admin) == (name, False)
    changes = (each.model_extra for each in operator.server_audit("account.changed"))
    assert [each["is_admin"] for each in changes if each["account"] == name] == [False, True]

    provider.person(subject, groups=["chiefs"])
    sign_on(page, subject)
    operator.set_admin(account.id, True)
    provider.person(subject, groups=["staff"])
    sign_on(page, subject)
    assert account_of(operator, subject).is_admin  # An admin has confirmed what the group gave.

    provider.person(subject, groups=[])
    visitor = Visitor(server)
    assert "No access yet" in visitor.http.get(way_back(visitor, provider, subject)).text
    page.reload()
    expect(page.locator("h1")).to_have_text("Sign in")


def test_a_name_or_an_address_opens_no_account_and_an_admin_can_admit(
    window, provider, operator, stack, server
):
    maria = Person(stack.access, name=f"maria-{uuid.uuid4().hex[:8]}@example.org")
    claims = {"preferred_username": maria.name, "email": maria.name, "email_verified": True}
    subject = provider.person(**claims)
    page = window(subject)
    expect(page.locator("#subject")).to_have_text(subject)
    expect(page.get_by_text("has no claim groups")).to_be_visible()
    assert faults_of(page) == []
    page.get_by_role("link", name="Use another identity").click()
    page.locator("#subject-input").wait_for()
    assert provider.asked["prompt"] == "login"
    assert subject not in [each.subject for each in operator.accounts()]
    for name in (maria.name.upper(), "admin"):
        namesake = provider.person(**claims | {"preferred_username": name}, groups=["staff"])
        visitor = Visitor(server)
        visitor.http.get(way_back(visitor, provider, namesake))
        assert account_of(operator, namesake).name.startswith(f"{name}-")

    link = Person(stack.access, admin=True).link()
    admin = window(path=link[link.index("/sign-in") :])
    admin.get_by_role("link", name="Accounts").click()
    admin.get_by_role("link", name=maria.name, exact=True).click()
    admin.wait_for_load_state()
    admin.get_by_label("Their subject").fill(namesake)
    press(admin, "Connect")
    expect(admin.locator("#sign-on")).to_contain_text("Another account has that subject")
    admin.get_by_label("Their subject").fill(subject)
    press(admin, "Connect")
    expect_toast(admin, "Single sign-on connected.")
    sign_on(page, subject)
    expect(page.locator(".who .name")).to_have_text(maria.name)

    press(admin, "Disconnect")
    press(dialog(admin), "Disconnect")
    expect_toast(admin, "Single sign-on disconnected.")
    page.reload()
    expect(page.locator("h1")).to_have_text("Sign in")


def test_a_holder_connects_their_own_account_after_a_proof(window, provider, stack):
    person, subject, page = Person(stack.access).set_password(), provider.person(), window()
    assert faults_of(page) == []
    page.get_by_label("Name").fill(person.name)
    page.get_by_label("Password").fill(PASSWORD)
    press(page, "Sign in")
    page.get_by_role("link", name="Your account").click()
    page.wait_for_load_state()
    press(page, "Connect single sign-on")
    dialog(page).get_by_label("Your password").fill(PASSWORD)
    press(dialog(page), "Confirm")
    authenticate(page, subject)
    expect(page.locator("#sign-on")).to_contain_text(subject)
    assert provider.asked["prompt"] == "login"
    expect(window(subject).locator(".who .name")).to_have_text(person.name)
    failure(person.http.put(f"{person.path}/subject", json={"subject": "another"}), 403)


def test_a_proof_is_a_fresh_authentication_by_the_same_person(window, provider):
    subject, colleague = provider.person(groups=["staff"]), provider.person(groups=["staff"])
    page = window(subject, "/account")
    page.get_by_label("Name of the new key").fill("pipeline")
    press(page, "Create key")
    with page.context.expect_page() as opened:
        dialog(page).get_by_role("link", name="Confirm with single sign-on").click()
    tab = opened.value
    for who, claims, cause in [
        (colleague, {}, "someone other than"),
        (subject, {"auth_time": int(time.time()) - 3600}, "just signed in again"),
        (subject, {"auth_time": None}, "sends auth_time"),
    ]:
        provider.behave(claims=claims)
        authenticate(tab, who)
        expect(tab.get_by_role("alert")).to_contain_text(cause)
        tab.get_by_role("link", name="Try again").click()
    expect(page.locator("#proof")).to_be_visible()
    provider.behave()
    authenticate(tab, subject)
    expect(page.locator("#new-key")).to_be_visible()
    assert (provider.asked["prompt"], provider.asked["max_age"]) == ("login", "0")
    press(dialog(page), "Done")
    expect(page.get_by_role("rowheader")).to_have_text(["pipeline"])


def unsigned(claims):
    parts = (json.dumps(part).encode() for part in ({"alg": "none"}, claims))
    return "".join(base64.urlsafe_b64encode(part).decode().rstrip("=") + "." for part in parts)


def test_a_wrong_id_token_signs_nobody_in_and_a_new_key_does(window, provider):
    subject, page = provider.person(groups=["staff"]), window()
    forged, unknown = new_key(provider.key.kid), new_key()
    for fault, cause in [
        ({"claims": {"nonce": "another"}}, "nonce"),
        ({"claims": {"nonce": None}}, "nonce"),
        ({"claims": {"aud": "another"}}, "aud"),
        ({"claims": {"aud": ["fedgrove", "another"], "azp": "another"}}, "azp"),
        ({"claims": {"iss": f"{provider.url}/another"}}, "iss"),
        ({"claims": {"exp": int(time.time()) - 120}}, "expired"),
        ({"claims": {"sub": "a\0b"}}, "subject"),
        ({"sign": lambda claims: signed(claims, forged)}, "bad_signature"),
        ({"sign": lambda claims: signed(claims, unknown)}, "invalid_key_id"),
        ({"sign": unsigned, "metadata": {"id_token_signing_alg_values_supported": ["none"]}}, ""),
        ({"client": ("fedgrove", "another secret")}, "FEDGROVE_OIDC_CLIENT_ID"),
    ]:
        provider.behave(**fault)
        sign_on(page, subject)
        expect(page.locator("h1")).to_have_text("Single sign-on failed")
        expect(page.get_by_role("alert")).to_contain_text(cause)
        assert page.request.get("/account", max_redirects=0).status == 303

    provider.behave(metadata={"token_endpoint_auth_methods_supported": ["client_secret_post"]})
    provider.key = unknown
    sign_on(page, subject)
    expect(page.get_by_text("Start with a tree")).to_be_visible()


def test_a_state_works_once_in_its_own_browser_and_on_any_replica(
    window, provider, server, passwordless
):
    subject, own = provider.person(groups=["staff"]), Visitor(server)
    back, other_tab = (way_back(own, provider, subject) for _ in range(2))
    page = window(path="/sign-in/provider")
    for url in (back, re.sub(r"state=[\w-]+", "state=wrong", back), back.partition("?")[0]):
        assert page.goto(url).status == 403
        expect(page.get_by_role("alert")).to_contain_text("began in another browser")

    # PKCE: a stolen code is of no use with the thief's own state.
    stolen = re.search(r"code=\w+", back)[0]
    thief = Visitor(server)
    injected = thief.http.get(re.sub(r"code=\w+", stolen, way_back(thief, provider, subject)))
    assert "invalid_grant" in injected.text

    host = {"host": server.removeprefix("http://")}
    assert own.http.get(back.replace(server, passwordless), headers=host).status_code == 303
    assert own.is_signed_in()
    assert "has been used" in own.http.get(back).text
    assert own.http.get(other_tab).status_code == 303

    page.goto("/sign-in/provider?next=//other.example")
    press(page, "Deny access")
    expect(page.get_by_role("alert")).to_contain_text("access_denied")


def test_a_provider_in_trouble_is_explained_and_passwords_go_on(window, provider, server, stack):
    page = window()
    for fault, cause in [
        ({"answer": ("down", 502)}, "cannot be reached"),
        ({"answer": ("nothing here", 404)}, "answered 404"),
        ({"answer": "<html>"}, "does not answer as OpenID Connect"),
        ({"answer": "[]"}, "does not answer as OpenID Connect"),
        ({"metadata": {"issuer": f"{provider.url}/"}}, "another issuer"),
        ({"metadata": {"authorization_endpoint": "javascript:1"}}, "not HTTPS"),
    ]:
        provider.behave(**fault)
        assert page.goto("/sign-in/provider").status == 503
        expect(page.get_by_role("alert")).to_contain_text(cause)
    data(Visitor(server).try_password(Person(stack.access).set_password().name))
    assert "no single sign-on" in Visitor(stack.access.url).http.get("/sign-in/provider").text


def test_with_passwords_off_only_an_admins_link_goes_round_the_provider(
    window, provider, server, passwordless, stack
):
    person, browser = Person(stack.access).set_password(), Visitor(server)
    data(browser.try_password(person.name))
    browser.http.base_url = passwordless
    assert not browser.is_signed_in()
    assert failure(browser.try_password(person.name), 403)["code"] == "passwords_off"
    with api(passwordless, person.api_key) as http:
        failure(http.put(f"{person.path}/password", json={"password": PASSWORD}), 403)
        failure(http.post(f"{person.path}/sign-in-links"), 403)

    page = window(path=passwordless)
    expect(page.get_by_label("Password")).to_have_count(0)
    provider.behave(answer=("down", 502))
    with api(passwordless, stack.access.api_key) as http:
        page.goto(data(http.post(f"{person.path}/sign-in-links"), 201)["url"])
    expect(page.get_by_text("Single sign-on is not connected yet.")).to_be_visible()
    expect(page.get_by_label("New password")).to_have_count(0)
    provider.behave()
    page.wait_for_load_state()
    press(page, "Connect single sign-on")
    authenticate(page, subject := provider.person())
    expect(page.locator("#sign-on")).to_contain_text(subject)


def test_the_manuals_commands_admit_a_person(provider, server, stack, tmp_path):
    cli = Command(tmp_path, FEDGROVE_URL=server, FEDGROVE_API_KEY=stack.access.api_key)
    subject, name = provider.person(), f"maria-{uuid.uuid4().hex[:8]}"
    script = code_blocks("sign-on.md", "sh")[1].replace("maria", name).replace("SUBJECT", subject)
    for line in script.splitlines():
        cli(*shlex.split(line)[1:])
    browser = Visitor(server)
    browser.http.get(way_back(browser, provider, subject))
    assert name in browser.http.get("/account").text
    cli("account", "disconnect", name)
    assert not browser.is_signed_in()
