"""Every page, full and empty: accessible, fit for a phone, and proof against hostile names."""

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.dashboard.site import MARKUP, Site
from tests.dashboard.steps import HOLD_STILL, dialog, fields, press
from tests.support.federation import data

AXE = Axe()
PHONE, DESK = {"width": 360, "height": 740}, {"width": 1280, "height": 720}
#: The rules of axe that colours and width can break.
BY_LOOKS = ["color-contrast", "link-in-text-block", "scrollable-region-focusable", "target-size"]


@pytest.fixture(scope="module")
def site(stack):
    return Site(stack.access)


def faults_of(page):
    """Check the page in the light on a desk, and then in the dark on a phone."""
    found = AXE.run(page).response["violations"]
    page.emulate_media(color_scheme="dark")
    page.set_viewport_size(PHONE)
    found += page.evaluate("runOnly => axe.run({runOnly})", BY_LOOKS)["violations"]
    faults = [(each["id"], [node["target"] for node in each["nodes"]][:3]) for each in found]
    if page.evaluate("document.documentElement.scrollWidth > innerWidth"):
        faults.append("it scrolls sideways")
    if page.locator("#injected").count():
        faults.append("a name became markup")
    page.emulate_media(color_scheme="light")
    page.set_viewport_size(DESK)
    return faults


@pytest.mark.timeout(600)
def test_every_page_passes(window, site):
    faults = {}
    for person, paths in [(site.owner, site.pages), (site.admin, site.admin_pages)]:
        page = window(person)
        page.add_init_script(HOLD_STILL)
        page.on("dialog", lambda leaving: leaving.accept())
        for path in paths:
            refused = path == "/accounts" and person is site.owner
            assert page.goto(path).status == (403 if refused else 200), path
            faults[path] = faults_of(page)
    assert {path: found for path, found in faults.items() if found} == {}


def test_names_stay_text_in_what_scripts_draw(window, site):
    page = window(site.owner, f"{site.analytics.path}/fields")
    page.on("dialog", lambda leaving: leaving.accept())
    expect(page.get_by_role("rowheader").first).to_have_text(MARKUP)
    page.add_init_script(HOLD_STILL)
    page.goto(f"{site.training.path}/leaves")
    expect(page.locator("h1")).to_contain_text(MARKUP)
    press(page, f"Rotate {MARKUP}")
    expect(dialog(page).locator("h2")).to_have_text(f"Give {MARKUP} a new token?")
    assert faults_of(page) == []
    press(dialog(page), "Rotate")
    expect(dialog(page).locator("h2")).to_have_text(f"Credentials for {MARKUP}")
    compile(dialog(page).locator("pre").text_content(), "script", "exec")
    assert faults_of(page) == []


def tab_to(page, target):
    for _ in range(40):
        page.keyboard.press("Tab")
        if target.evaluate("element => element === document.activeElement"):
            return
    raise AssertionError(f"Tab does not reach {target}")


def test_it_works_by_keyboard_and_an_update_keeps_the_focus(window, federation, member):
    branch = federation(1, current="per-field")
    branch.refusal(fields("a"))
    page, keys = (page := window(member(branch), branch.path)), page.keyboard
    tab_to(page, page.get_by_role("link", name="Assign operations"))
    keys.press("Enter")
    page.wait_for_url("**/fields")
    tab_to(page, page.get_by_label("Operation for a", exact=True))
    keys.press("ArrowDown")
    tab_to(page, page.get_by_role("button", name="Save and start"))
    keys.press("Enter")
    expect(page.locator("h1")).to_contain_text("Running")
    expect(page.get_by_label("Filter by name")).to_be_focused()
    assert branch.get()["service"]["field_primitives"] == {"a": "sum"}

    stop = page.get_by_role("button", name="Stop", exact=True)
    tab_to(page, stop)
    data(branch.http.post(f"{branch.path}/leaves", json={"name": "another"}), 201)
    expect(page.locator("#run")).to_contain_text("2 leaves")
    expect(stop).to_be_focused()
    keys.press("Enter")
    expect(dialog(page).get_by_role("button", name="Cancel")).to_be_focused()
    keys.press("Escape")
    expect(stop).to_be_focused()
    assert branch.get()["run_status"] == "start"


def test_a_page_says_when_it_is_not_up_to_date(window, federation, member):
    branch = federation(1)
    page = window(member(branch), branch.path)
    page.context.set_offline(True)
    expect(page.locator("#stale")).to_contain_text("not up to date")
    page.set_viewport_size({"width": 360, "height": 300})
    page.get_by_text("No round has closed yet").scroll_into_view_if_needed()
    expect(page.locator("#stale")).to_be_in_viewport()
    branch.set_run("pause")
    page.context.set_offline(False)
    expect(page.locator("h1")).to_contain_text("Paused")
    expect(page.locator("#stale")).to_be_hidden()
