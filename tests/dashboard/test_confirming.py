"""A browser that was left open gives no credential that outlasts its session."""

import pytest
from playwright.sync_api import expect

from tests.support.accounts import PASSWORD, Person
from tests.support.federation import data, failure, in_parallel
from tests.support.servers import sql
from tests.support.visitor import Visitor

CREDENTIALS = [
    ("POST", "keys", {"name": "lasting"}),
    ("POST", "sign-in-links", {}),
    ("PUT", "password", {"password": "another long phrase"}),
]


def age_sessions(stack, person):
    query = "UPDATE sessions SET expires_at = expires_at - interval '15 min' WHERE operator_id = $1"
    in_parallel(lambda each: sql(stack, query, each), [person.id])  # Off the browser's event loop.


@pytest.mark.parametrize(("method", "what", "body"), CREDENTIALS)
@pytest.mark.parametrize("by_link", [False, True])
def test_a_session_gives_its_password_for_any_credential(stack, by_link, method, what, body):
    admin, browser = Person(stack.access, admin=True).set_password(), Visitor(stack.access.url)
    if by_link:
        browser.enter(admin)
        age_sessions(stack, admin)
    else:
        data(browser.try_password(admin.name))
    for account in (Person(stack.access), admin):
        path = f"/api/v1{account.path}/{what}"
        for proof in ({}, {"current_password": "a guess"}):
            refused = failure(browser.send(method, path, **body, **proof), 403)
            assert refused["code"] == "wrong_password"
        assert browser.send(method, path, **body, current_password=PASSWORD).is_success


def test_the_page_asks_for_the_password(stack, window):
    admin, other = Person(stack.access, admin=True).set_password(), Person(stack.access)
    page = window(admin)
    age_sessions(stack, admin)
    page.goto(other.path)
    page.locator("#link-password").fill("a guess")
    page.get_by_role("button", name="Make a sign-in link").click()
    expect(page.get_by_text("That is not your current password")).to_be_visible()
    page.get_by_label("Name of the new key").fill("pipeline")
    page.locator("#key-password").fill(PASSWORD)
    page.get_by_role("button", name="Create key").click()
    expect(page.locator("#new-key")).to_be_visible()


def test_an_old_session_with_no_password_is_told_to_get_a_new_link(stack):
    person = Person(stack.access)
    browser = Visitor(stack.access.url).enter(person)
    age_sessions(stack, person)
    assert "sign in again with a new link" in browser.http.get("/account").text
