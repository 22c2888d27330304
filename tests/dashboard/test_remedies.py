"""A refusal's banner names the sites that differ, and its advice works the first time."""

import json
import re

import numpy as np
from playwright.sync_api import expect

from fedgrove_aggregation.bundles import field_names
from tests.dashboard.steps import HOLD_STILL, expect_toast, fields, press
from tests.support.federation import data, in_parallel, npz
from tests.support.servers import sql

WITHOUT, WITH = fields("n"), fields("n", *field_names("age"))


def test_each_way_out_of_a_missing_column_is_one_action(window, federation, member):
    branch = federation(3, current="per-field", field_primitives={"n": "sum"})
    branch.refusal(WITH, WITHOUT, WITHOUT)
    page = window(member(branch, "operator"), branch.path)
    banner, ways = page.locator("#refusal"), page.locator("#refusal li")
    expect(banner.locator("summary")).to_contain_text("the leaves send different fields")
    expect(banner.locator(".at-fault")).to_have_text("site-0")
    expect(ways).to_contain_text(
        [
            "Either have site-0 stop sending the column 'age'.",
            "Or have site-1 and site-2 send the column 'age' as the other sites do",
        ]
    )
    press(ways.last, "Assign 6 operations and start")
    expect_toast(page, "The operations are saved, and the run has started.")
    expect(page.locator("#refusal-brief")).not_to_contain_text("paused")
    assert branch.round(WITH, WITH, WITH)["age_n"] == 3

    branch.refusal(WITH, WITHOUT, WITH)
    expect(banner.locator(".at-fault")).to_have_text("site-1")
    press(ways.last, "Remove 6 operations and start")
    expect(page.locator("h1")).to_contain_text("Running")
    assert branch.round(WITHOUT, WITHOUT, WITHOUT) == {"n": 3}

    misspelt = fields("n", " n")
    branch.refusal(WITHOUT, misspelt, misspelt)
    expect(banner).to_contain_text("have site-0 send '\N{OPEN BOX}n' as the other sites do")
    ways.first.get_by_role("combobox").select_option("max")
    press(ways.first, "Assign 1 operation and start")
    expect(page.locator("h1")).to_contain_text("Running")
    assert branch.round(misspelt, misspelt, misspelt) == {"n": 3, " n": 1}

    branch.refusal(WITHOUT, WITHOUT, WITHOUT)
    expect(banner.locator("summary")).to_contain_text("no leaf sent an assigned field")
    expect(banner.locator(".at-fault")).to_have_count(0)
    press(banner, "Remove 1 operation and start")
    expect(page.locator("h1")).to_contain_text("Running")
    assert branch.round(WITHOUT, WITHOUT, WITHOUT) == {"n": 3}


def test_a_way_out_is_refused_once_a_colleague_has_taken_the_other(window, federation, member):
    branch = federation(3, current="per-field", field_primitives={"n": "sum"})
    branch.refusal(WITH, WITHOUT, WITHOUT)
    page = window(member(branch, "operator"))
    page.add_init_script(HOLD_STILL)
    page.goto(branch.path)
    operations = {field["name"]: field["suggested"] or "sum" for field in branch.get("/fields")}
    data(branch.http.put(f"{branch.path}/field-primitives", json={"field_primitives": operations}))
    press(page.locator("#refusal"), "Start the run")
    expect(page.locator("#toast")).to_have_attribute("data-last", re.compile("Someone else has"))
    assert branch.get()["run_status"] == "pause"
    assert (
        "remove the operations that have since been" in branch.get("/run")["holdups"][0]["remedy"]
    )
    press(page.locator("#refusal"), "Remove 6 operations and start")
    expect(page.locator("h1")).to_contain_text("Running")
    assert branch.round(WITHOUT, WITHOUT, WITHOUT) == {"n": 3}


def test_a_past_refusal_says_nothing_of_the_run_even_from_an_earlier_release(
    window, federation, member, stack
):
    branch = federation(3)
    entry = branch.refusal(npz(np.ones(3)), npz(np.ones(2)), npz(np.ones(2)))
    page = window(member(branch, "viewer"), branch.path)
    expect(page.locator("#refusal dd")).to_have_text(
        [
            "'layer_0' with shape (3,) from site-0, but shape (2,) from site-1, site-2.",
            "site-0",
            "Have site-0 send 'layer_0' with shape (2,). "
            "Then start the run, and have the leaves upload again.",
        ]
    )
    branch.add_leaf("newcomer")
    expect(page.locator(".remedy")).to_contain_text("not in this round must match the others")
    branch.set_run("stop")
    expect(page.locator("#refusal")).to_have_count(0)
    page.goto(f"{branch.path}/rounds/{entry['aggregation_id']}")
    expect(page.locator(".remedy")).to_have_text("Have site-0 send 'layer_0' with shape (2,).")

    kept = ("aggregation_id", "run_number", "reason", "message", "remedy", "fields", "leaves")
    released = json.dumps({key: entry[key] for key in kept})
    rewrite = "UPDATE audit SET detail = $2::text::json WHERE id = $1"
    # The browser's event loop has this thread.
    in_parallel(lambda detail: sql(stack, rewrite, entry["id"], detail), [released])
    page.reload()
    expect(page.locator(".loss")).to_contain_text("with shape (3,) from site-0")
    expect(page.locator(".remedy")).to_have_text(
        "Have every site send each field in the same shape."
    )
