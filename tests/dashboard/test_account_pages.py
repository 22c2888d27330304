"""Links, passwords, keys and deletion, as an operator meets them."""

import re
import uuid

from playwright.sync_api import expect

from tests.dashboard.steps import dialog, expect_toast, press
from tests.support.accounts import PASSWORD, Person
from tests.support.federation import api, data, failure, in_parallel
from tests.support.servers import sql
from tests.support.visitor import Visitor


def outside_the_browser(stack, query, *arguments):
    in_parallel(lambda _: sql(stack, query, *arguments), [None])  # It has this thread's event loop.


def is_held_on_reload(page):
    """Reload, and stay if the browser asks."""
    with page.expect_event("dialog") as asked:
        page.once("dialog", lambda question: question.dismiss())
        page.evaluate("setTimeout(() => location.reload())")
    return asked.value.type == "beforeunload"


def test_a_link_lets_someone_who_was_locked_out_choose_a_password(stack, window):
    person, admin = Person(stack.access).set_password(), Person(stack.access, admin=True)
    failure(Visitor(person.url).try_password(person.name, "a guess"), 403)
    query = "UPDATE guesses SET count = 10 WHERE source = sha256($1)"
    outside_the_browser(stack, query, f"name {person.name}".encode())
    failure(Visitor(person.url).try_password(person.name), 429)

    page = window(admin, person.path, timezone_id="Asia/Tokyo")
    press(page, "Make a sign-in link")
    expect(dialog(page)).to_contain_text(re.compile(r"works until \d+ \w+ \d{4}, [\d:]+ GMT\+9"))
    link = dialog(page).locator("pre").text_content()
    assert is_held_on_reload(page)
    press(dialog(page), "Done")
    expect(page.get_by_text("An unused link works until")).to_be_visible()

    page.goto(link)
    expect(page.get_by_text(f"for {person.name}, and you are signed in as")).to_be_visible()
    page.get_by_role("link", name="Stay signed in").click()
    expect(page.locator(".who .name")).to_have_text(admin.name)
    page.goto(link)
    press(page, "Use the link and switch account")
    page.get_by_role("link", name=f"Your account: {person.name}").click()
    page.wait_for_load_state()

    chosen, repeated = page.get_by_label("New password"), page.get_by_label("Repeat it")
    chosen.fill("a phrase to remember")
    repeated.fill("a phrase to remembre")
    press(page, "Set password")
    expect(repeated).to_have_js_property("validationMessage", "The two passwords differ.")
    page.get_by_label("Show what I type").check()
    expect(chosen).to_have_attribute("type", "text")
    repeated.fill("a phrase to remember")
    press(page, "Set password")
    expect_toast(page, "Password set. Your other sessions have ended.")
    expect(chosen).to_have_attribute("type", "password")
    data(Visitor(person.url).try_password(person.name, "a phrase to remember"))


def test_a_reload_asks_before_it_loses_a_leafs_credentials(window, federation, member):
    branch = federation(1)
    page = window(member(branch), f"{branch.path}/leaves")
    page.get_by_label("Name of the new leaf").fill("north")
    press(page, "Add leaf")
    expect(dialog(page).locator("h2")).to_have_text("Credentials for north")
    assert is_held_on_reload(page)
    with page.expect_download() as download:
        dialog(page).get_by_role("link").click()
    assert download.value.suggested_filename == "north.json"
    assert page.evaluate("localStorage.length + sessionStorage.length") == 0


def test_a_retry_or_a_stale_page_changes_nothing_more(stack, window, operator):
    admin, person = Person(stack.access, admin=True), Person(stack.access)
    page = window(admin, person.path)

    def lose_the_reply(route):
        route.fetch()
        route.abort()

    page.route("**/keys", lose_the_reply, times=1)
    page.get_by_label("Name of the new key").fill("pipeline")
    with page.expect_request("**/keys") as first:
        press(page, "Create key")
    expect(page.get_by_text("The server cannot be reached")).to_be_visible()
    again = admin.http.post(f"{person.path}/keys", json=first.value.post_data_json)
    assert failure(again, 409)["code"] == "changed_meanwhile"
    assert [key.name for key in operator.api_keys(person.id)] == ["pipeline", "first"]

    page.reload()
    operator.set_admin(person.id, True)
    operator.set_admin(person.id, True)
    press(page, "Make admin")
    press(dialog(page), "Make admin")
    expect(page.get_by_text(f"{person.name} is already an admin")).to_be_visible()
    changes = (each.model_extra for each in operator.server_audit("account.changed"))
    assert [each["is_admin"] for each in changes if each["account"] == person.name] == [True]

    page.reload()
    link = person.link()
    press(page, "Make a sign-in link")
    expect(page.get_by_text("A link has been made since")).to_be_visible()
    data(Visitor(person.url).try_link(link))

    body, path = {"password": PASSWORD, "was": ""}, f"{person.path}/password"
    answers = in_parallel(lambda http: http.put(path, json=body), [admin.http, person.http])
    assert sorted(answer.status_code for answer in answers) == [200, 409]


def test_deleting_an_only_owner_warns_and_shows_in_the_trees_log(stack, window, operator):
    person, name = Person(stack.access), f"study-{uuid.uuid4().hex[:8]}"
    page = window(Person(stack.access, admin=True), person.path)
    tree_id = data(person.http.post("/trees", json={"name": name}), 201)["id"]

    def delete():
        dialog(page).get_by_role("textbox").fill(person.name)
        press(dialog(page), "Delete account")

    press(page, "Delete account")
    delete()
    expect(page.get_by_text(f"The trees that only {person.name} owns")).to_be_visible()
    page.reload()
    press(page, "Delete account")
    expect(dialog(page)).to_contain_text(f"It is the only owner of {name}")
    delete()
    page.wait_for_url("**/accounts")
    entry = next(operator.tree_audit(tree_id))
    assert entry.type == "member.removed"
    assert entry.model_extra.items() >= {"account": person.name, "account_deleted": True}.items()


def test_revoking_the_installed_key_warns_and_gives_the_way_back(stack, window, cli):
    person = Person(stack.access, admin=True)
    spare = data(person.http.post(f"{person.path}/keys", json={"name": "spare"}), 201)
    query = "UPDATE api_keys SET is_installed = true WHERE operator_id = $1"
    outside_the_browser(stack, query, person.id)
    page = window(person, "/account")
    press(page, "Revoke first")
    expect(dialog(page)).to_contain_text("restart fedgrove up")
    dialog(page).get_by_role("textbox").fill("first")
    press(dialog(page), "Revoke")
    expect_toast(page, "Key revoked.")
    assert "restart `fedgrove up`" in failure(person.http.get("/account"), 401)["error"]

    revoked = cli.run("key", "revoke", "spare", "--account", person.name)
    assert "FEDGROVE_ADMIN_API_KEY" in revoked.stderr
    with api(person.url, spare["api_key"]) as http:
        failure(http.get("/account"), 401)
