"""The aggregation settings and the branch's settings, and the traps that they must not have."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from fedgrove_aggregation.operations.catalog import OPERATIONS
from tests.dashboard.steps import dialog, expect_toast, fields, press, row, selector
from tests.support.federation import npz


@pytest.fixture
def discovered(window, federation, member):
    """Have a round refused, and open the page of its fields."""

    def discover(*archives, **service):
        branch = federation(2, current="per-field", **service)
        branch.refusal(archives[0], archives[-1])
        page = window(member(branch, "operator"), f"{branch.path}/fields")
        page.on("dialog", lambda leaving: leaving.accept())
        return branch, page

    return discover


def saved(branch):
    return branch.get()["service"]["field_primitives"]


def test_unsaved_choices_survive_a_reload_and_conditions_show(discovered):
    branch, page = discovered(fields("a", "b_sum", "c_max"))
    selector(page, "a").select_option("pooled_variance")
    expect(row(page, "a")).to_contain_text("pooled_variance needs the shape (3,)")
    for operation in ("mean", "weighted_mean", "pooled_variance", "median_of_values"):
        selector(page, "a").select_option(operation)
        expect(row(page, "a").get_by_text(OPERATIONS[operation].caveat)).to_be_visible()
    selector(page, "b_sum").select_option("")

    page.reload()

    expect(selector(page, "a")).to_have_value("median_of_values")
    expect(page.locator("tbody .badge")).to_have_text(
        ["Unsaved", "Needs a decision", "Pre-filled, unsaved"]
    )
    assert saved(branch) == {}
    press(page, "Save and start")
    expect(dialog(page)).to_contain_text("still blank or have a fault: b_sum")
    press(dialog(page), "Cancel")
    press(page, "Save 2 changes")
    expect(page.get_by_text("All changes saved.")).to_be_visible()
    expect(page.locator("#undecided")).to_contain_text("1 field needs a decision")
    assert saved(branch) == {"a": "median_of_values", "c_max": "max"}
    assert branch.get()["run_status"] == "pause"


def test_many_rows_are_assigned_at_once_but_never_one_that_a_site_lacks(discovered):
    many = {f"dose.{index:03}": np.ones(1) for index in range(150)} | {"dose_other": np.ones(1)}
    first = npz(**many, **{"dose.stray_sum": np.ones(1)}, shaped=np.ones(2))
    branch, page = discovered(first, npz(**many, shaped=np.ones(3)))
    expect(page.locator("#site-faults")).to_contain_text("2 fields differ between the sites")
    page.get_by_label("Filter by state").select_option("faulty")
    expect(row(page, "dose.stray_sum")).to_contain_text("Not sent by site-1.")
    expect(selector(page, "dose.stray_sum")).to_have_value("")
    expect(row(page, "shaped")).to_contain_text("(2,) from site-0; float64 (3,) from site-1")

    page.get_by_label("Filter by state").select_option("")
    page.get_by_label("Filter by name").fill("DOSE.*")
    press(page, "Next")
    expect(page.locator("#field-pages")).to_contain_text("Page 2 of 3")
    page.get_by_label("Operation for all the matching fields").select_option("max")
    press(page, "Assign to 150 fields")
    press(page, "Save 150 changes")
    expect(page.get_by_text("All changes saved.")).to_be_visible()
    assert saved(branch) == {f"dose.{index:03}": "max" for index in range(150)}


def test_fields_are_added_and_removed_by_hand_but_not_reserved_ones(discovered):
    branch, page = discovered(fields("a"), field_primitives={"a": "sum", "gone": "min"})
    expect(page.get_by_role("rowheader")).to_have_text(["a", "gone"])
    for name in ("weighting", "__bk_payload_kind__", "__fg_sum:x", "__proto__"):
        page.get_by_label("Name of a field to add").fill(name)
        press(page, "Add field")
        if name != "__proto__":
            expect(page.locator("#add-field")).to_contain_text(f"{name} is a reserved name")
    expect(selector(page, "__proto__")).to_be_focused()
    selector(page, "__proto__").select_option("max")
    press(page, "Remove gone")
    press(page, "Save 2 changes")
    expect(page.get_by_role("rowheader")).to_have_text(["__proto__", "a"])
    assert saved(branch) == {"a": "sum", "__proto__": "max"}


def test_one_operators_save_never_silently_overwrites_anothers(discovered, window, member):
    branch, page = discovered(fields("a", "b", "c"))
    colleague = window(member(branch, "operator"), f"{branch.path}/fields")
    for field in "ab":
        selector(page, field).select_option("min")
    for field in "abc":
        selector(colleague, field).select_option("max")
    press(colleague, "Save 3 changes")
    expect(colleague.get_by_text("All changes saved.")).to_be_visible()

    press(page, "Save 2 changes")

    expect(page.locator("#unsaved")).to_contain_text("Someone else has just changed 'a', 'b'")
    assert saved(branch) == dict.fromkeys("abc", "max")
    expect(row(page, "a")).to_contain_text("Someone else has saved max")
    press(row(page, "a"), "Keep mine")
    press(row(page, "b"), "Take theirs")
    press(page, "Save 1 change")
    expect(selector(colleague, "a")).to_have_value("min")
    assert saved(branch) == {"a": "min", "b": "max", "c": "max"}


def test_settings_are_checked_in_place_and_locked_by_the_run(window, federation, member):
    branch = federation(2, start=False)
    page = window(member(branch, "operator"), f"{branch.path}/settings")
    quorum, shared = page.get_by_label("Uploads per round"), page.get_by_label("model_config")
    page.get_by_role("radio", name="fedopt").check()
    page.get_by_label("Server optimizer").select_option("adam")
    page.get_by_role("textbox", name="Learning rate").fill("0.01")
    beta = page.get_by_role("textbox", name="Beta 1")
    beta.fill("1.5")
    shared.fill('{"lr": 1.0,\n "seed": }')
    quorum.fill("3")
    expect(beta).to_have_accessible_description(re.compile("Must be less than 1"))
    expect(shared).to_have_accessible_description(re.compile("Line 2, column 10"))
    expect(page.get_by_text("More than the branch's 2 leaves can send.")).to_be_visible()
    press(page, "Save settings")
    expect(beta).to_be_focused()

    beta.fill("0.8")
    quorum.fill("2")
    shared.fill('{"lr": 1.0,\n "seed": 12345678901234567890}')
    faults = page.locator("[aria-invalid=true]")
    expect(faults).to_have_count(0)  # The button moves as their messages go.
    press(page, "Save settings")
    expect_toast(page, "Settings saved.")
    assert repr(branch.get()["model_config"]) == "{'lr': 1.0, 'seed': 12345678901234567890}"
    optimizer = {"name": "adam", "learning_rate": 0.01, "beta_1": 0.8, "beta_2": 0.999}
    assert branch.get()["service"]["server_optimizer"] == optimizer | {"epsilon": 1e-7}

    press(page, "Start")
    expect(quorum).to_be_disabled()
    press(page, "Pause")
    press(dialog(page), "Pause the run")
    expect(quorum).to_be_enabled()
    expect(beta).to_be_disabled()
    expect(page.locator(".badge.warn[data-lock]")).to_have_text(["Needs a stopped run"] * 2)
    deadline = page.get_by_role("textbox", name="round_deadline_s")
    deadline.fill("120")
    expect(deadline).to_have_accessible_description(re.compile("give both or neither"))
    page.get_by_role("textbox", name="min_files").fill("2")
    expect(faults).to_have_count(0)
    with page.expect_response("**/pacing?*"):
        press(page, "Save settings")
    assert (branch.get()["service"]["round_deadline_s"], branch.get()["run_number"]) == (120, 1)


def test_saving_the_settings_keeps_the_fields_operations(window, federation, member):
    operations = {'it\'s "<b>" &amp;': "sum"}
    branch = federation(1, start=False, current="per-field", field_primitives=operations)
    page = window(member(branch), f"{branch.path}/settings")
    page.get_by_label("Keep results for").fill("5400")
    expect(page.get_by_text("(1 h 30 min)")).to_be_visible()
    press(page, "Save settings")
    expect_toast(page, "Settings saved.")
    assert branch.get()["service"] == branch.service | {"results_expiry_time_s": 5400}
