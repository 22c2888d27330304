"""The quorum of every leaf, and keeping and deleting results, in the browser."""

import numpy as np
from playwright.sync_api import expect

from tests.dashboard.steps import dialog, expect_toast, press
from tests.support.accounts import Person
from tests.support.federation import npz


def test_a_blank_quorum_means_every_leaf(window, stack, federation):
    branch = federation(3, files_per_aggregation=4, start=False)
    page = window(Person(stack.access, admin=True), f"{branch.path}/settings")
    expect(page.get_by_text("No round can close.")).to_be_visible()
    quorum = page.get_by_label("Uploads per round")

    def saved(text):
        quorum.fill(text)
        with page.expect_response(lambda answer: answer.request.method in ("PUT", "PATCH")):
            page.locator("#save").click()
        expect(page.locator("#settings")).to_have_attribute("aria-busy", "false")
        page.reload()
        expect(quorum).to_have_value(text)
        service = branch.get()["service"]
        return service["files_per_aggregation"], "every_leaf" in service

    assert [saved(""), saved("2")] == [(3, True), (2, False)]
    branch.set_run("pause")
    page.reload()
    assert [saved(""), saved("2")] == [(3, True), (2, False)]


def test_results_show_their_expiry_and_can_be_kept_and_deleted(window, stack, federation):
    branch = federation(2, current="trimmed-mean", trim_fraction=0.1)
    first, last = (branch.send(*[npz(np.ones(1))] * 2)["aggregation_id"] for _ in range(2))
    page = window(Person(stack.access, admin=True), f"{branch.path}/rounds")
    expect(page.locator("#caution")).to_contain_text("cuts nothing")
    expect(page.get_by_role("row", name="Round 2")).to_contain_text("Kept")
    expect(page.get_by_role("row", name="Round 1")).not_to_contain_text("Kept")

    page.goto(f"{branch.path}/rounds/{first}")
    press(page, "Keep")
    expect_toast(page, "The result is kept until it is deleted.")
    page.goto(f"{branch.path}/rounds/{last}")
    press(page, "Delete")
    expect(dialog(page)).to_contain_text("this run's last model")
    press(dialog(page), "Delete the result")
    expect(page.locator("#download")).to_have_count(0)
    found = [(each["status"], each["kept"]) for each in branch.get("/aggregations")]
    assert found == [("expired", None), ("complete", "operator")]
