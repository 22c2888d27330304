"""A round's page and a result's tables say what happened, in digits that tell values apart."""

import numpy as np
from playwright.sync_api import expect

from fedgrove.analytics.bundles import bundle
from fedgrove_aggregation.bundles import suggested_operation
from tests.dashboard.steps import dialog, expect_toast, fields, press
from tests.support.federation import data, npz
from tests.support.servers import sql


def test_a_result_keeps_its_digits_and_names_and_outlasts_refusals(window, federation, member):
    table = {
        "seen": np.array([20240101.0, 20240128.0]),
        "age": np.array([0.9999996, 1.0]),
        " age": np.array([1.0, 3.0]),
        "W" * 180: np.array([1.0, 3.0]),
    }
    pooled = bundle(table, min_count=1)
    operations = {name: suggested_operation(name) for name in pooled}
    other = {"note": np.array(["x" * 230]), "bins": np.arange(20)}
    branch = federation(
        1, current="per-field", field_primitives=operations | {"note": "must_match", "bins": "sum"}
    )
    branch.round(npz(**pooled, **other))
    for _ in range(6):
        branch.refusal(fields("stray"))
        branch.set_run("start")
    page = window(member(branch), branch.path)
    result = page.locator("#result")

    def cells(name):
        heading = page.get_by_role("rowheader", name=name, exact=True)
        return result.get_by_role("row").filter(has=heading).get_by_role("cell")

    seen = ["2", "0", "20,240,114.5", "not known*", "20,240,101", "20,240,128"]
    expect(cells("seen")).to_have_text(seen)
    expect(result).to_contain_text("* The values lie too close together")
    expect(cells("age").nth(4)).to_have_text("0.9999996")
    expect(cells("\N{OPEN BOX}age")).to_have_text(["2", "0", "2", "1", "1", "3"])
    assert page.locator("#statistics").evaluate("box => box.scrollWidth <= box.clientWidth")
    expect(cells("note").last).to_contain_text("… 30 more characters")
    expect(cells("bins").last).to_contain_text("… 8 more")
    expect(result.get_by_role("link", name="The result's file")).to_be_visible()


def test_a_round_names_its_stragglers_its_file_and_who_deleted_it(
    window, federation, member, stack
):
    branch = federation(3, files_per_aggregation=2)
    sql(stack, "UPDATE branches SET name = $2 WHERE id = $1", branch.id, '../Zürich "心臓";')
    update = npz(np.ones(1))
    first, second, last = (branch.send(update, update)["aggregation_id"] for _ in range(3))
    branch.leaves[2].upload(update)
    owner = member(branch)
    page = window(owner, f"{branch.path}/rounds/{last}")
    expect(page.locator("#left-out tbody th")).to_have_text(["site-2"])
    expect(page.locator("#left-out")).to_contain_text("after the round had closed")
    with page.expect_download() as download:
        page.locator("#download").click()
    assert download.value.suggested_filename == "Zürich-心臓-run-1-round-3.npz"

    press(page, "Delete")
    press(dialog(page), "Delete the result")
    expect(page.locator("#round")).to_contain_text(f"Deleted by {owner.name}")

    page.add_init_script("Object.defineProperty(document, 'hidden', { value: true })")
    page.goto(f"{branch.path}/rounds/{first}")
    calls = f"{branch.path}/aggregations/{first}"
    for _ in range(2):
        data(branch.http.post(f"{calls}/keep"))
    press(page, "Delete")
    press(dialog(page), "Delete the result")
    expect_toast(page, "The result has been kept meanwhile; delete it again if you mean to.")

    page.goto(f"{branch.path}/rounds/{second}")
    for _ in range(2):
        data(branch.http.delete(f"{branch.path}/aggregations/{second}/result"))
    press(page, "Keep")
    expect_toast(page, "The result has expired or been deleted, so it is too late to keep it.")
    entries = [len(branch.get("/audit", type=f"result.{verb}")) for verb in ("kept", "deleted")]
    assert entries == [1, 2]


def test_a_pending_round_says_what_holds_it_up(window, federation, member, stack):
    branch = federation(1)
    ((lane_id,),) = sql(
        stack,
        """
        INSERT INTO lanes (
            id, branch_id, run_number, status, number, closed_at, lease_until, held_up_by
        )
        VALUES (gen_random_uuid(), $1, 1, 'pending', 1, now(), now() + '1 h', 'The store is away.')
        RETURNING id
        """,
        branch.id,
    )
    try:
        page = window(member(branch), f"{branch.path}/rounds")
        expect(page.locator("#rounds")).to_contain_text("Held up")
        page.goto(f"{branch.path}/rounds/{lane_id}")
        expect(page.locator("#held-up")).to_contain_text("The store is away.")
    finally:
        branch.set_run("stop")
