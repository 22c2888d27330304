"""A browser that was left open grants nothing that outlasts its session."""

import uuid

import pytest
from playwright.sync_api import expect

from tests.dashboard.steps import dialog, press
from tests.dashboard.test_every_page import faults_of
from tests.support.accounts import PASSWORD, Person, let_proofs_lapse
from tests.support.federation import data, failure
from tests.support.visitor import Visitor


@pytest.mark.parametrize("by_link", [False, True])
def test_whatever_grants_lasting_access_needs_a_fresh_proof(stack, federation, by_link):
    admin, other = Person(stack.access, admin=True).set_password(), Person(stack.access)
    branch, browser, elsewhere = federation(1), Visitor(admin.url), Visitor(admin.url)
    data(elsewhere.try_password(admin.name))
    if by_link:
        browser.enter(admin)
        let_proofs_lapse(stack, admin)
    else:
        data(browser.try_password(admin.name))
    grants = [
        ("POST", f"{branch.path}/leaves", {"name": "another"}),
        ("POST", f"{branch.path}/leaves/{branch.leaves[0].id}/token", {}),
        ("PUT", f"/trees/{branch.tree_id}/members", {"name": other.name, "role": "owner"}),
        ("POST", "/accounts", {"name": uuid.uuid4().hex}),
        ("PATCH", other.path, {"is_admin": True}),
        ("POST", f"{admin.path}/keys", {"name": "lasting"}),
        ("POST", f"{other.path}/keys", {"name": "lasting"}),
        ("POST", f"{other.path}/sign-in-links", {}),
        ("PUT", f"{other.path}/password", {"password": "another long phrase"}),
    ]

    def attempt(visitor, requests):
        return [visitor.send(method, f"/api/v1{path}", **body) for method, path, body in requests]

    failure(browser.send("POST", "/sign-in/proof", password="a guess"), 403)
    failure(browser.send("POST", "/sign-in/proof", link=other.link()), 403)
    failure(browser.http.post("/sign-in/proof", json={"password": PASSWORD}), 403)
    refused = attempt(browser, [*grants, ("PUT", f"{other.path}/subject", {"subject": "mine"})])
    assert {failure(each, 403)["code"] for each in refused} == {"proof_needed"}

    data(browser.send("POST", "/sign-in/proof", password=PASSWORD))
    assert all(each.is_success for each in attempt(browser, grants))
    assert attempt(elsewhere, grants[-1:])[0].status_code == 403
    let_proofs_lapse(stack, admin)
    assert attempt(browser, grants[-1:])[0].status_code == 403


def test_a_form_asks_once_and_keeps_what_was_typed(stack, window, federation, member):
    branch = federation(1)
    owner = member(branch).set_password()
    page = window(owner, f"{branch.path}/leaves")
    let_proofs_lapse(stack, owner)
    name = page.get_by_label("Name of the new leaf")
    name.fill("north")
    press(page, "Add leaf")
    press(dialog(page), "Cancel")
    expect(page.get_by_text("Nothing was changed")).to_be_visible()
    expect(name).to_have_value("north")

    press(page, "Add leaf")
    dialog(page).get_by_label("Your password").fill("a guess")
    press(dialog(page), "Confirm")
    expect(dialog(page).get_by_role("alert")).to_contain_text("not your password")
    assert faults_of(page) == []
    dialog(page).get_by_label("Your password").fill(PASSWORD)
    page.keyboard.press("Enter")
    expect(dialog(page).locator("h2")).to_have_text("Credentials for north")
    page.reload()
    name.fill("south")
    press(page, "Add leaf")
    expect(dialog(page).locator("h2")).to_have_text("Credentials for south")


def test_someone_with_no_password_confirms_with_a_new_link(stack, window):
    person = Person(stack.access)
    page = window(person, "/account")
    let_proofs_lapse(stack, person)
    for label in ("New password", "Repeat it"):
        page.get_by_label(label).fill(PASSWORD)
    press(page, "Set password")
    expect(dialog(page)).to_contain_text("You have no password to give")
    dialog(page).get_by_label("New sign-in link").fill(person.link())
    press(dialog(page), "Confirm")
    expect(page.get_by_text("You have no password yet.")).to_have_count(0)
    data(Visitor(person.url).try_password(person.name))
