"""Whole jobs, done in the browser from the sign-in on, with real leaves."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from fedgrove import Client, RoundRefused
from tests.dashboard.steps import (
    add_leaf,
    confirm_with_password,
    dialog,
    expect_toast,
    fields,
    open_tab,
    press,
    row,
    run_as_pasted,
    selector,
    take_credentials,
)
from tests.support.accounts import PASSWORD, Person
from tests.support.federation import data, failure, in_parallel, npz


def create_branch(page, name, service):
    page.get_by_label("Name of the new tree").fill("study")
    press(page, "Create tree")
    page.get_by_role("link", name="New branch").click()
    page.wait_for_load_state()
    page.get_by_label("Name", exact=True).fill(name)
    page.get_by_role("radio", name=re.compile(f"^{service}")).check()
    press(page, "Create branch")
    page.get_by_role("link", name="Add leaves").click()
    page.wait_for_url("**/leaves")


def test_analytics_from_the_sign_in_to_the_result(window, stack, tmp_path):
    person, page = Person(stack.access).set_password(), window()
    page.get_by_label("Name").fill(person.name)
    page.get_by_label("Password").fill(PASSWORD)
    press(page, "Sign in")
    expect(page.get_by_text("Start with a tree")).to_be_visible()
    create_branch(page, "ages", "per-field")
    north = add_leaf(page, "north", tmp_path, confirming=True)
    files, scripts = zip(north, add_leaf(page, "south", tmp_path), strict=True)
    press(page, "Start")
    expect(page.locator("h1")).to_contain_text("Running")
    open_tab(page, "Run")

    def send(file, ages, spacing):
        with Client(file) as client:
            bundle = client.save_analytics(
                {"age": ages}, tmp_path / f"{file.stem}-bundle", min_count=2
            )
            with np.load(bundle) as saved:
                given = {name: saved[name] for name in saved if name.startswith("age")}
            return client.exchange(given | {"spacing": np.array(spacing)}, timeout=60)

    sites = files, [[30, 40, 50], [60, 70]], [[1.0, 0.8], [0.5, 0.9]]
    with pytest.raises(RoundRefused):
        in_parallel(send, *sites)
    refusal = page.locator("#refusal")
    expect(refusal).to_contain_text("some fields have no operation")
    expect(refusal).to_contain_text("Assign an operation to ")
    assert not re.search("[0-9a-f]{8}-", refusal.text_content())

    press(page, "Start")  # Too early.
    expect(dialog(page)).to_contain_text("will be refused again")
    press(dialog(page), "Cancel")
    page.get_by_role("link", name="Assign operations").click()
    expect(page.locator("#undecided")).to_contain_text("7 fields need a decision")
    expect(row(page, "age_min")).to_contain_text("Pre-filled, unsaved")
    expect(selector(page, "age_min")).to_have_value("min")
    expect(selector(page, "spacing")).to_have_value("")
    expect(row(page, "spacing")).to_contain_text(re.compile(r"\(2,\)\s+float64\s+north, south"))
    selector(page, "spacing").select_option("min")
    expect(row(page, "spacing")).to_contain_text("Unsaved")
    expect(page.get_by_role("button", name="Save 7 changes")).to_be_in_viewport()

    page.once("dialog", lambda warning: warning.dismiss())
    with page.expect_event("dialog") as warning:
        page.locator("#tabs").get_by_role("link", name="Leaves").click()
    assert (warning.value.type, page.url.rpartition("/")[2]) == ("beforeunload", "fields")

    press(page, "Save and start")
    expect(page.get_by_text("All changes saved.")).to_be_visible()
    expect(page.locator("#undecided")).to_be_hidden()
    expect(page.locator("h1")).to_contain_text("Running")
    open_tab(page, "Run")
    page.evaluate("window.sameLoad = true")
    in_parallel(send, *sites)
    result = page.locator("#result")
    statistics = result.get_by_role("row", name="age").get_by_role("cell")
    expect(statistics).to_have_text(["5", "0", "50", "14.1421", "30", "70"])
    expect(result.get_by_role("row", name="spacing")).to_contain_text("[0.5, 0.8]")
    expect(page.get_by_text("was refused")).to_have_count(0)
    assert page.evaluate("window.sameLoad")

    assert all("age" in printed for printed in run_as_pasted(scripts, tmp_path))
    expect(result).to_contain_text("one step of describe")
    in_parallel(lambda file: Client(file).sum({"beds": [3, 4]}, timeout=60), files)
    expect(result.get_by_role("row", name="beds")).to_contain_text("[6, 8]")


def test_a_training_run_with_its_charts(window, stack, tmp_path):
    page = window(Person(stack.access))
    create_branch(page, "model", "average")
    first, script = add_leaf(page, "north", tmp_path)
    expect(page.get_by_text("each result is that site's upload")).to_be_visible()
    scripts = [script, add_leaf(page, "St Mary's", tmp_path)[1]]
    expect(page.locator("#caution")).to_have_count(0)
    open_tab(page, "Run")
    press(page, "Start")
    expect(page.locator("#awaited li")).to_contain_text(["north", "St Mary's"])

    printed = run_as_pasted(scripts, tmp_path)

    assert printed[0] == printed[1]
    chart = page.locator("figure", has_text="loss (test)")
    expect(chart.locator(".strip").last).to_contain_text(re.compile(r"Round 10\s+Mean of 2 leaves"))
    expect(chart.locator(".legend li")).to_have_text(["north", "St Mary's", "Unweighted mean"])
    points = re.findall(r"[\d.]+ ([\d.]+)", chart.locator("path.mean").get_attribute("d"))
    depths = list(map(float, points))
    assert len(depths) == 10
    assert depths == sorted(depths)  # The loss falls.
    expect(page.locator("figure", has_text="Time per round").locator(".strip")).to_have_count(10)
    with page.expect_download() as download:
        page.get_by_role("link", name="Download Round 10").click()
    assert download.value.suggested_filename == "model-run-1-round-10.npz"
    with np.load(download.value.path()) as result:
        assert str(result["layer_0"]) == printed[0].strip()

    with Client(first) as client:
        client.latest()
        client.file_upload(client.save_weights(tmp_path / "next", 1, [np.zeros(3)]))
    expect(page.locator("#uploaded li")).to_have_text(["north"])
    expect(page.locator("#awaited li")).to_contain_text(["St Mary's"])
    press(page, "Stop")
    expect(dialog(page)).to_contain_text("destroys the run's uploads")
    press(dialog(page), "Stop the run")
    expect(page.locator("#run")).to_contain_text(re.compile(r"Stopped\s+Run 2"))


def test_a_viewer_sees_everything_and_can_change_nothing(window, federation, member):
    branch = federation(2, current="per-field")
    branch.refusal(fields("a_n", "b"), fields("a_n", "b"))
    page = window(member(branch, "viewer"), branch.path)
    expect(page.locator("#refusal")).to_contain_text("site-0, site-1")
    changing = "main form[data-call], main button:text-matches('Save|Add|Assign|Remove')"
    for tab in ("Run", "Rounds", "Leaves", "Audit log", "Settings", "Fields"):
        open_tab(page, tab)
        expect(page.locator(changing)).to_have_count(0)
        expect(
            page.locator(":is(#settings, tbody) :is(input, select, textarea):enabled")
        ).to_have_count(0)
    expect(selector(page, "a_n")).to_have_value("")
    for part in ("", "/members"):
        page.goto(f"/trees/{branch.tree_id}{part}")
        expect(page.locator(f"{changing}, [href$=new-branch]")).to_have_count(0)

    token = {"x-csrf-token": page.locator("[name=csrf-token]").get_attribute("content")}
    forced = page.request.put(f"/api/v1{branch.path}/run", data={"status": "stop"}, headers=token)
    assert (forced.status, forced.json()["code"]) == (403, "forbidden")
    assert branch.get()["run_status"] == "pause"


def test_leaves_are_watched_rotated_revoked_and_deleted(window, federation, member, tmp_path):
    branch = federation(2, files_per_aggregation=1)
    branch.round(npz(np.ones(1)))
    page = window(member(branch, "operator"), f"{branch.path}/leaves")
    busy, idle = (page.get_by_role("row", name=name) for name in ("site-0", "site-1"))
    expect(busy.get_by_role("cell")).to_contain_text(["Connected", "just now", "0"])
    expect(idle.get_by_role("cell")).to_contain_text(["Not connected", "never", "1"])

    press(busy, "Rotate site-0")
    press(dialog(page), "Rotate")
    press(dialog(page), "Done")
    expect(dialog(page)).to_contain_text("have not been downloaded")
    press(dialog(page), "Cancel")
    file, _ = take_credentials(page, tmp_path)
    failure(branch.leaves[0].http.get("/progress"), 401)
    with Client(file) as client:
        assert client.run_status == "start"
        assert client.credentials.session_token not in page.content()

    press(busy, "Revoke site-0")
    press(dialog(page), "Revoke")
    expect(busy).to_contain_text("Revoked")
    press(idle, "Delete site-1")
    press(dialog(page), "Delete")
    expect(idle).to_have_count(0)
    expect(page.get_by_text("No round can close.")).to_be_visible()


def test_a_colleague_is_invited_given_a_role_and_makes_a_key(window, stack, federation):
    branch, name = federation(1), f"Zoë {Person(stack.access).id[:8]}"
    admin = window(Person(stack.access, admin=True), "/accounts")
    admin.get_by_label("Name of the new account").fill(name)
    press(admin, "Create account")
    admin.wait_for_url("**/accounts/*")
    press(admin, "Make a sign-in link")
    link = dialog(admin).locator("pre").text_content()
    admin.goto(f"/trees/{branch.tree_id}/members")
    admin.get_by_label("Name of the account to add").fill(name.upper())
    press(admin, "Add member")
    admin.get_by_label(f"Role of {name}").select_option("operator")
    press(admin, f"Change the role of {name}")
    expect_toast(admin, f"Changed the role of {name} from viewer to operator.")

    page = window(path=link)
    expect(page.get_by_text("You have no password yet.")).to_be_visible()
    page.wait_for_load_state()
    page.get_by_label("New password").fill(PASSWORD)
    page.get_by_label("Repeat it").fill(PASSWORD)
    press(page, "Set password")
    expect_toast(page, "Password set. Your other sessions have ended.")
    page.get_by_label("Name of the new key").fill("pipeline")
    press(page, "Create key")
    confirm_with_password(page)
    bearer = {"Authorization": f"Bearer {dialog(page).locator('pre').text_content()}"}
    press(dialog(page), "Done")
    assert [tree["role"] for tree in data(branch.http.get("/trees", headers=bearer))] == [
        "operator"
    ]
    press(page, "Revoke pipeline")
    press(dialog(page), "Revoke")
    expect_toast(page, "Key revoked.")
    failure(branch.http.get("/trees", headers=bearer), 401)

    press(page, "Sign out")
    page.wait_for_url("**/sign-in")
    page.goto(link)
    expect(page.get_by_role("alert")).to_contain_text("has been used")

    press(admin, "Delete tree")
    expect(dialog(admin).get_by_role("button", name="Delete tree")).to_be_disabled()
    admin.keyboard.type(f"tree-{branch.name}")
    admin.keyboard.press("Enter")
    admin.wait_for_url("/")
    failure(branch.http.get(branch.path), 404)
