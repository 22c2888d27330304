"""What a person does on a page, and what leaves do meanwhile."""

import subprocess
import sys
from contextlib import ExitStack

import numpy as np
from playwright.sync_api import expect

from tests.support.accounts import PASSWORD
from tests.support.federation import data, npz

#: A hidden page is not updated, so no part of it is replaced while a test is looking.
HOLD_STILL = "Object.defineProperty(document, 'hidden', { value: true })"


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def open_tab(page, name):
    page.locator("#tabs").get_by_role("link", name=name, exact=True).click()
    expect(page.locator("#tabs [aria-current]")).to_have_text(name)
    page.wait_for_load_state()


def expect_toast(page, text):
    expect(page.locator("#toast")).to_have_attribute("data-last", text)


def dialog(page):
    return page.locator("dialog[open]")


def confirm_with_password(page):
    dialog(page).get_by_label("Your password").fill(PASSWORD)
    press(dialog(page), "Confirm")
    expect(page.locator("#proof")).to_have_count(0)


def row(page, field):
    return page.locator("tbody").filter(has=page.get_by_role("rowheader", name=field, exact=True))


def selector(page, field):
    return page.get_by_label(f"Operation for {field}", exact=True)


def take_credentials(page, folder):
    """Download from the open dialog, and return the file with the script that stands beside it."""
    with page.expect_download() as download:
        dialog(page).get_by_role("link").click()
    file = folder / download.value.suggested_filename
    download.value.save_as(file)
    script = dialog(page).locator("pre").text_content()
    press(dialog(page), "Done")
    return file, script


def add_leaf(page, name, folder, *, confirming=False):
    expect(page.locator("[aria-busy=true]")).to_have_count(0)
    page.get_by_label("Name of the new leaf").fill(name)
    press(page, "Add leaf")
    if confirming:
        confirm_with_password(page)
    return take_credentials(page, folder)


def fields(*names):
    return npz(**{name: np.ones(1) for name in names})


def report(leaf, aggregation_id, text, mode="test"):
    ids = {key: leaf.credentials[key] for key in ("branch_id", "tree_id")}
    body = {"mode": mode, "aggregation_id": aggregation_id, "leaf_id": leaf.id, "data": text, **ids}
    data(leaf.http.post("/performance/analysis", json=body), 201)


def run_as_pasted(scripts, folder):
    with ExitStack() as running:
        command, options = [sys.executable, "-c"], {"cwd": folder, "stdout": subprocess.PIPE}
        processes = [subprocess.Popen([*command, each], text=True, **options) for each in scripts]
        for process in processes:
            running.callback(process.kill)
        printed = [process.communicate(timeout=90)[0] for process in processes]
    assert [process.returncode for process in processes] == [0] * len(scripts)
    return printed
