"""One press does one thing, to the run that the page named."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from fedgrove import RunBlocked
from tests.dashboard.steps import dialog, expect_toast, press
from tests.support.accounts import Person
from tests.support.federation import data


def run_entries(branch):
    return [entry["type"] for entry in reversed(branch.get("/audit", type="run"))]


def click_again(page, target):
    """Send the second click of a double click, which lands on whatever has come under it."""
    target.hover()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)


def test_a_double_click_or_a_held_key_does_one_thing(window, stack, federation):
    person, branch = Person(stack.access), federation(2, start=False)
    page, changes = window(person), []
    page.on("request", lambda sent: "/api/" in sent.url and changes.append(sent.method))
    page.get_by_label("Name of the new tree").fill(person.name)
    page.get_by_role("button", name="Create tree").dblclick()
    page.wait_for_url("**/trees/*")
    assert len(data(person.http.get("/trees"))) == 1

    person.joins(branch.tree_id, "operator")
    page.goto(branch.path)
    button = page.locator("#go")
    button.click()
    expect_toast(page, "Run 1 is running.")
    expect(button).to_be_enabled()
    click_again(page, button)
    expect(dialog(page)).to_have_count(0)

    button.click()
    click_again(page, dialog(page).get_by_role("button", name="Cancel"))
    dialog(page).get_by_role("button", name="Pause the run").focus()
    page.keyboard.down("Enter")
    expect_toast(page, "Run 1 is paused.")
    expect(button).to_be_enabled()
    expect(button).to_be_focused()
    page.keyboard.down("Enter")  # The key repeats, on what has become Start.
    page.keyboard.up("Enter")
    press(page, "Stop")
    expect(dialog(page)).to_contain_text("Stop run 1?")
    assert changes == ["POST", "PUT", "PUT"]
    assert run_entries(branch) == ["run.start", "run.pause"]


def test_a_button_that_a_colleague_has_just_reversed_takes_no_press(window, federation, member):
    branch = federation(2)
    page = window(member(branch, "operator"), branch.path)
    page.evaluate("""document.addEventListener("refreshed", () => {
        const button = document.getElementById("go");
        if (button.textContent !== "Start" || window.pressed) return;
        button.click();
        window.pressed = true;
    })""")
    branch.set_run("pause")
    expect(page.get_by_role("button", name="Start", exact=True)).to_be_enabled()
    assert page.evaluate("window.pressed")
    assert run_entries(branch) == ["run.start", "run.pause"]


def test_a_question_is_about_the_run_that_it_named(window, federation, member):
    branch = federation(2)
    page = window(member(branch, "operator"), branch.path)
    press(page, "Stop")
    expect(dialog(page)).to_contain_text("Stop run 1?")
    branch.set_run("stop")
    branch.set_run("start")
    page.evaluate("import(document.scripts[0].src.replace('forms', 'live')).then(m => m.refresh())")
    expect(page.locator("#run")).to_contain_text("Run 2")
    press(dialog(page), "Stop the run")
    expect(page.locator("#toast")).to_have_attribute(
        "data-last", re.compile("^Run 1 has ended, and run 2 is running, so nothing was done")
    )
    assert branch.get()["run_status"] == "start"

    press(page, "Stop")
    branch.set_run("pause")
    press(dialog(page), "Stop the run")
    expect_toast(page, "Run 2 has ended. The next start begins run 3.")


def test_pause_says_what_the_sites_scripts_will_do(window, federation, member, tmp_path):
    branch = federation(2)
    page = window(member(branch, "operator"), branch.path)
    press(page, "Pause")
    expect(dialog(page)).to_contain_text("trains with exchange waits")
    expect(dialog(page)).to_contain_text("file_upload fails with RunBlocked")
    press(dialog(page), "Pause the run")
    expect_toast(page, "Run 1 is paused.")
    model = [np.ones(1)]
    with branch.leaves[0].client() as client:
        with pytest.raises(TimeoutError, match="waiting for an operator"):
            client.exchange(model, weighting=1, timeout=0.3)
        with pytest.raises(RunBlocked):
            client.file_upload(client.save_weights(tmp_path / "model", 1, model))
