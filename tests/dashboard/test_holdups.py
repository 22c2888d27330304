"""Whatever stops a round is on the Run page, in `run status` and in the audit log."""

import re

import numpy as np
from playwright.sync_api import expect

from tests.dashboard.steps import add_leaf, dialog, open_tab, press, run_as_pasted
from tests.support.federation import Leaf, data, failure, npz
from tests.support.servers import sql
from tests.support.waiting import eventually

MODEL = npz(np.ones(2))


def holdup(page, kind):
    return page.locator(f".holdup[data-kind={kind}]")


def train(branch, leaves):
    """Complete a round with these leaves, each of which then fetches the result."""
    file_id = [leaf.upload(MODEL) for leaf in leaves][-1]
    outcome = leaves[-1].outcome(file_id)
    assert outcome["status"] == "complete"
    for leaf in leaves:
        leaf.link(outcome["aggregation_id"])
    return outcome["aggregation_id"]


def test_a_rejected_upload_shows_with_its_cause_until_it_is_corrected(
    window, federation, member, cli
):
    branch = federation(2)
    good, west = branch.leaves
    train(branch, branch.leaves)
    page = window(member(branch), branch.path)
    good.upload(MODEL)
    for archive, cause in [
        (npz(np.ones(3)), "shape (3,), not shape (2,)"),
        (npz(np.ones(2, "f4")), "dtype float32, not dtype float64"),
        (npz(np.ones(2), weighting=None), "has no weighting"),
        *[(npz(np.array([1, np.nan])), "contains NaN")] * 3,
    ]:
        failure(west.post(archive), 422)
        expect(holdup(page, "rejected")).to_contain_text(cause)
    expect(holdup(page, "rejected")).to_contain_text(
        re.compile(r"The last upload from site-1 was rejected\s+3 times")
    )
    expect(page.locator("#awaited li")).to_have_text(["site-1upload rejected, connected"])
    expect(page.get_by_text("cannot go on without that site")).to_be_visible()

    (found,) = branch.get("/run")["holdups"]
    shown = [found["cause"], found["remedy"].replace("`", "")]
    expect(holdup(page, "rejected").locator("dd")).to_have_text(shown)
    status, entries = cli("run", "status", branch.name), branch.get("/audit", type="upload")
    assert f"site-1 was rejected, 3 times.\n  Cause: {found['cause']}\n" in status
    assert [(entry["code"], entry["count"]) for entry in entries] == [
        ("nan_values", 3),
        ("bad_weighting", 1),
        ("layout_mismatch", 2),
    ]
    assert (entries[0]["cause"], entries[0]["remedy"]) == (found["cause"], found["remedy"])
    open_tab(page, "Leaves")
    expect(page.get_by_role("row", name="site-1")).to_contain_text("Upload rejected")
    open_tab(page, "Audit log")
    expect(page.get_by_text("An upload from site-1 was rejected, 3 times")).to_be_visible()

    open_tab(page, "Run")
    west.result(west.upload(MODEL))
    expect(page.locator(".holdup")).to_have_count(0)


def test_a_run_goes_on_without_a_site_and_waits_for_it_again(
    window, federation, member, cli, stack
):
    branch = federation(3, files_per_aggregation="all")
    *present, west = branch.leaves
    page = window(member(branch), branch.path)
    waiting = [leaf.upload(MODEL) for leaf in present]
    expect(holdup(page, "absent")).to_contain_text("site-2 is not connected")
    assert f"To go on without site-2: fedgrove run quorum {branch.name} 2" in cli(
        "run", "status", branch.name
    )
    sql(
        stack, "UPDATE lanes SET opened_at = now() - interval '1 h' WHERE branch_id = $1", branch.id
    )
    (entry,) = eventually(lambda: branch.get("/audit", type="round.held_up"))
    expect(holdup(page, "absent").locator("dd").first).to_have_text(entry["cause"])

    press(page, "Go on without it")
    press(dialog(page), "Lower the quorum")
    for leaf, file_id in zip(present, waiting, strict=True):
        leaf.result(file_id)
    assert [entry["type"] for entry in branch.get("/audit", type="run")] == ["run.start"]

    train(branch, present)
    assert west.status(west.upload(MODEL)) == "stale"
    expect(holdup(page, "left_out")).to_contain_text("The last upload from site-2 was left out")
    assert "site-2 was left out" in cli("run", "status", branch.name)
    press(page, "Wait for every leaf")
    expect(page.locator(".tally")).to_have_text("0 of 3 uploads")
    west.link(branch.get("/aggregations")[0]["id"])
    train(branch, branch.leaves)
    expect(page.locator(".holdup")).to_have_count(0)


def test_a_round_that_is_being_combined_waits_for_no_site(window, federation, member, cli, stack):
    branch = federation(2)
    branch.leaves[0].upload(MODEL)
    branch.set_run("pause")
    # An aggregator's lease on the round, which ends with a fault.
    lease = """
        UPDATE lanes SET lease_id = id, lease_until = now() + $2 * interval '1 s', held_up_by = $3
        WHERE branch_id = $1
    """
    sql(stack, lease, branch.id, 600, None)
    branch.set_run("start")
    file_id = branch.leaves[1].upload(MODEL)
    page = window(member(branch, "viewer"), branch.path)
    expect(page.locator("#combining")).to_contain_text(
        re.compile(r"2 uploads.*site-0, site-1", re.S)
    )
    expect(page.locator("#awaited, .holdup")).to_have_count(0)
    assert "Waiting for" not in cli("run", "status", branch.name)

    sql(stack, lease, branch.id, 600, "The store is full.")
    sql(
        stack, "UPDATE lanes SET closed_at = now() - interval '1 h' WHERE branch_id = $1", branch.id
    )
    (entry,) = eventually(lambda: branch.get("/audit", type="round.held_up"))
    expect(holdup(page, "combining")).to_contain_text("The store is full.")
    assert f"Cause: {entry['cause']}" in cli("run", "status", branch.name)
    sql(stack, lease, branch.id, 0, None)
    branch.leaves[1].result(file_id)
    expect(page.locator("#combining, .holdup")).to_have_count(0)


def test_a_rotated_leaf_is_not_connected_until_it_uses_its_new_file(window, federation, member):
    branch = federation(2)
    leaf, path = branch.leaves[0], f"{branch.path}/leaves/{branch.leaves[0].id}/token"
    failure(leaf.post(b"no archive"), 422)
    page = window(member(branch), f"{branch.path}/leaves")
    state = page.get_by_role("row", name="site-0").get_by_role("cell").first
    expect(state).to_contain_text("Connected")
    press(page, "Rotate site-0")
    rotated = Leaf(data(branch.http.post(path), 201))  # A colleague is quicker.
    press(dialog(page), "Rotate")
    expect(page.locator("#toast")).to_have_attribute("data-last", re.compile("has been rotated"))
    expect(state).to_contain_text(re.compile("Not connected.*old file has stopped working", re.S))
    open_tab(page, "Run")
    expect(holdup(page, "absent").filter(has_text="site-0")).to_contain_text("token was rotated")
    data(rotated.http.get("/progress"))
    open_tab(page, "Leaves")
    expect(state).to_contain_text("Connected")


def test_the_pasted_scripts_end_though_the_quorum_is_below_the_leaves(
    window, federation, member, tmp_path
):
    branch = federation(0, files_per_aggregation=2, start=False)
    page = window(member(branch), f"{branch.path}/leaves")
    files, scripts = zip(
        *(add_leaf(page, name, tmp_path) for name in ("St Mary", "St-Mary", "c")), strict=True
    )
    assert len(set(files)) == 3
    for_any_site = page.locator("#any-script").text_content()
    given_a_file = f"import sys; sys.argv.append({files[2].name!r})\n{for_any_site}"
    branch.set_run("start")
    assert len(set(run_as_pasted([*scripts[:2], given_a_file], tmp_path))) == 1


def test_waiting_for_every_leaf_removes_a_deadline_that_would_not(window, federation, member):
    branch = federation(3, files_per_aggregation=2, round_deadline_s=1, min_files=2)
    *quick, cautious = branch.leaves
    failure(cautious.post(MODEL, fedgrove={"min_sites": 3}), 422)
    page = window(member(branch), branch.path)
    expect(holdup(page, "rejected")).to_contain_text("Raise the quorum")
    press(page, "Wait for every leaf")
    press(dialog(page), "Remove it and wait")
    expect(page.locator(".tally")).to_have_text("0 of 3 uploads")
    assert "round_deadline_s" not in branch.get()["service"]
    for leaf in quick:
        leaf.upload(MODEL)
    cautious.result(cautious.upload(MODEL, fedgrove={"min_sites": 3}))
