"""The Fields page keeps every operator's choices, and reports only what the server did."""

import pytest
from playwright.sync_api import expect

from fedgrove_aggregation.bundles import field_names
from tests.dashboard.steps import dialog, expect_toast, fields, press, row, selector
from tests.support.federation import data

AGE = field_names("age")


@pytest.fixture
def opened(window, member):
    def open_fields(branch):
        page = window(member(branch, "operator"), f"{branch.path}/fields")
        page.on("dialog", lambda leaving: leaving.accept())
        return page

    return open_fields


def refused(federation, *names, **service):
    branch = federation(2, current="per-field", **service)
    branch.refusal(fields(*names), fields(*names))
    return branch


def saved(branch):
    return branch.get()["service"]["field_primitives"]


def colleague_saves(branch, **operations):
    before = saved(branch)
    changes = {k: {"was": before.get(k), "operation": each} for k, each in operations.items()}
    data(branch.http.patch(f"{branch.path}/field-primitives", json={"changes": changes}))


def in_bulk(page, choice, button):
    page.get_by_label("Operation for all the matching fields").select_option(label=choice)
    press(page, button)


def expect_all_saved(page):
    expect(page.get_by_text("All changes saved.")).to_be_visible()
    expect(page.locator("[aria-busy=true]")).to_have_count(0)


def test_a_bulk_choice_never_hides_a_colleagues_and_conflicts_are_settled_in_bulk(
    federation, opened
):
    branch = refused(federation, *"abcd")
    page = opened(branch)
    in_bulk(page, "min", "Assign to 4 fields")
    colleague_saves(branch, a="max", b="max")
    expect(page.locator("#conflicts")).to_contain_text("2 of your choices are in conflict")
    in_bulk(page, "sum", "Assign to 4 fields")
    press(page, "Save 4 changes")
    expect(page.locator("#unsaved")).to_contain_text("keep your operation or take theirs")
    assert saved(branch) == {"a": "max", "b": "max"}

    press(page.locator("#conflicts"), "Show")
    expect(page.get_by_role("rowheader")).to_have_text(["a", "b"])
    expect(page.locator("#state option:checked")).to_have_text("In conflict (2)")
    press(page, "Keep all mine")
    colleague_saves(branch, c="max")
    expect(page.get_by_role("rowheader")).to_have_text(["c"])
    press(page, "Take all theirs")
    press(page, "Save 3 changes")
    expect_all_saved(page)
    assert saved(branch) == {"a": "sum", "b": "sum", "c": "max", "d": "sum"}

    page.get_by_label("Filter by state").select_option("")
    in_bulk(page, "sum", "Assign to 4 fields")
    expect(dialog(page)).to_contain_text("another operation saved: c.")
    press(dialog(page), "Cancel")
    expect(selector(page, "c")).to_have_value("max")


def test_a_removal_lasts_and_so_does_a_choice_made_during_a_save(federation, opened):
    operations = {"a_max": "max", "b": "min", "c": "min"}
    branch = refused(federation, *operations, "d_n", field_primitives=operations)
    colleague_saves(branch, a_max=None)
    page, held = opened(branch), []
    expect(row(page, "a_max")).to_contain_text("Needs a decision")
    for name in "bc":
        selector(page, name).select_option("max")
    page.route("**/field-primitives", lambda request: held.append(request), times=1)
    with page.expect_request("**/field-primitives"):
        press(page, "Save 3 changes")
    for name, operation in {"b": "min", "c": "sum", "d_n": ""}.items():
        selector(page, name).select_option(operation)
    held[0].continue_()

    expect_toast(page, "Saved, apart from what has changed since you pressed Save.")
    assert saved(branch) == {"b": "max", "c": "max", "d_n": "sum"}
    expect(page.locator("tbody .badge")).to_have_text(
        ["Needs a decision", "Unsaved", "Unsaved", "Removed, unsaved"]
    )
    press(page, "Save 3 changes")
    expect_all_saved(page)
    assert saved(branch) == {"b": "min", "c": "sum"}


def test_unsent_fields_and_wrong_operations_are_put_right_in_bulk(federation, opened):
    gone = {f"gone_{index}": "sum" for index in range(70)}
    branch = refused(federation, *AGE, " age_n", field_primitives=gone | {"age_min": "sum"})
    page = opened(branch)
    expect(page.get_by_role("rowheader").first).to_have_text("\N{OPEN BOX}age_n")
    expect(row(page, "age_min")).to_contain_text("save_analytics makes this field for min")
    expect(page.locator("#unsent")).to_contain_text("70 assigned fields are sent by no leaf")
    selector(page, "age_max").select_option("mean")
    press(page, "Save 6 changes")
    expect(dialog(page)).to_contain_text("do not have their suggested operation: age_max.")
    press(dialog(page), "Cancel")
    press(page, "Use the suggestions")
    press(page, "Remove them")

    refusal = {"status": 503, "json": {"error": "The database is down.", "code": "unavailable"}}
    page.route("**/run", lambda request: request.fulfill(**refusal), times=1)
    press(page, "Save and start")
    failure = page.locator("#not-started")
    expect(failure).to_contain_text("saved, but the run did not start. The database is down.")
    expect(failure).to_be_in_viewport()
    press(page, "Start")
    expect(failure).to_be_hidden()
    assert branch.round(*[fields(*AGE, " age_n")] * 2)["age_min"] == 1


def test_an_idle_leaf_is_no_fault_when_rounds_close_without_it(federation, opened):
    branch = federation(3, current="per-field", files_per_aggregation=2)
    branch.leaves[2].upload(fields("old"))
    branch.refusal(fields("old"))
    branch.set_run("start")
    branch.refusal(fields("new_n"), fields("new_n"))
    page = opened(branch)
    expect(page.locator("tbody .badge")).to_have_text(["Pre-filled, unsaved", "Not in use"])
    expect(row(page, "old")).to_contain_text("Only site-2 sent this field")
    expect(page.locator("#site-faults")).to_be_hidden()
    press(page, "Save and start")
    expect_toast(page, "Saved, and running. Have the leaves upload again.")
    assert branch.round(fields("new_n"), fields("new_n")) == {"new_n": 2}


def test_start_does_not_pass_over_unsaved_choices(window, federation, member):
    branch = federation(1, current="per-field", field_primitives={"n": "sum"})
    branch.round(fields("n"))
    branch.set_run("pause")
    page = window(member(branch), f"{branch.path}/fields")
    selector(page, "n").select_option("max")
    press(page, "Start")
    press(dialog(page), "Save and start")
    expect(page.locator("h1")).to_contain_text("Running")
    assert branch.get()["service"]["field_primitives"] == {"n": "max"}
