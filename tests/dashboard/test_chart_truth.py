"""A chart never looks healthier than its run, and says what it leaves out."""

import json
import math

import numpy as np
from playwright.sync_api import expect

from benchmarks.dashboard import HISTORY
from tests.dashboard.steps import press, report
from tests.support.federation import data, npz
from tests.support.servers import sql
from tests.support.waiting import eventually

PHONE = {"width": 375, "height": 740}


def chart(page, title):
    return page.locator("figure").filter(has=page.get_by_role("heading", name=title, exact=True))


def await_charts(page):
    eventually(lambda: not page.locator("#summarising").count() or not page.reload())


def train(branch, *reports):
    """Finish a round, on which each leaf in turn reports. A leaf whose report is None does not."""
    result_id = branch.send(*[npz(np.ones(1))] * len(branch.leaves))["aggregation_id"]
    for leaf, metrics in zip(branch.leaves, reports, strict=False):
        if metrics is not None:
            report(leaf, result_id, json.dumps(metrics))
    return result_id


def test_a_site_that_diverges_or_falls_silent_never_improves_the_mean(
    window, federation, member, stack, cli
):
    branch = federation(2)
    good, bad = branch.leaves
    train(branch, {"loss": 1, "gone": 7}, {"loss": 3, "gone": 7})
    train(branch, {"loss": 0.5}, {"loss": 1.7e308})
    diverged = train(branch, {"loss": 0.25})
    with bad.client() as client:
        client.send_performance_metrics(diverged, {"loss": np.float32("inf")})
    page = window(member(branch), branch.path)
    loss = chart(page, "loss (test)")
    expect(loss.locator(".latest")).to_have_text("Latest: not finite")
    expect(loss.locator(".cautions")).to_have_text("Not finite at site-1, in round 3.")
    expect(loss.locator(".strip").nth(1)).to_contain_text("site-1: 1.7e+308")
    expect(loss.locator(".strip.diverged")).to_contain_text("Mean of 2 leaves: not finite")
    expect(page.locator("#diverged")).to_contain_text("loss (test)")
    expect(chart(page, "gone (test)")).to_contain_text("Last reported for round 1 of 3.")
    assert branch.get("/metrics")[0]["data"] == {"loss": None}
    heading, _, newest, *_ = cli("result", "metrics", branch.name).splitlines()
    assert (heading.split()[-2:], newest.split()[-2:]) == (["not", "finite"], ["null}", "loss"])

    silent = train(branch, {"loss": 0.125})
    page.reload()
    expect(loss.locator(".cautions")).to_contain_text("Round 4 has no report from site-1.")
    expect(loss.locator(".legend")).to_contain_text("Mean without some leaves")
    for late, mean in [(math.nan, "not finite"), (0.375, "0.25")]:
        report(bad, silent, json.dumps({"loss": late}))
        page.reload()
        expect(loss.locator(".latest")).to_have_text(f"Latest: {mean}")
    expect(loss.locator(".cautions")).to_have_text("Not finite at site-1, in round 3.")

    other = page.context.new_page()
    other.goto(f"{branch.path}/rounds/{diverged}")
    expect(other.locator("#uploads tbody tr").first).to_contain_text("not finite")
    other.goto(f"{branch.path}/rounds/{silent}")
    expect(other.locator("#leaves")).to_contain_text("more than once, its last value is shown")

    data(branch.http.delete(f"{branch.path}/leaves/{bad.id}"))
    stored = sql(stack, "SELECT metrics::text FROM spans WHERE branch_id = $1", branch.id)
    assert "e+308" not in str([row[0] for row in stored])
    page.reload()
    expect(loss.locator(".latest")).to_have_text("Latest: 0.125")
    expect(loss.locator(".as-of")).to_have_text("round 4")
    expect(loss.locator(".cautions")).to_have_count(0)
    report(good, silent, '{"loss": 12345}')
    expect(loss.locator(".latest")).to_have_text("Latest: 12,345")


def test_a_long_run_keeps_its_rare_metrics_spikes_and_slow_rounds(
    window, federation, member, stack
):
    branch = federation(0, files_per_aggregation=1)
    sql(stack, HISTORY, branch.id, 2, 1601)
    sql(
        stack,
        """
        INSERT INTO metrics (branch_id, leaf_id, lane_id, mode, data)
        SELECT $1, leaves.id, lanes.id, 'test', CASE round
            WHEN 333 THEN '{"loss": 99}' WHEN 777 THEN '{"loss": null}' ELSE '{"auc": 0.99996}'
        END::json
        FROM lanes JOIN leaves USING (branch_id)
        WHERE branch_id = $1 AND name = 'site-2' AND (round IN (333, 777) OR round % 10 = 3)
        """,
        branch.id,
    )
    page = window(member(branch), branch.path)
    await_charts(page)
    loss = chart(page, "loss (test)")
    expect(loss).to_contain_text("Highest: 99, at site-2 in round 333")
    expect(loss.locator(".strip.diverged")).to_contain_text("Not finite at site-2, in round 777")
    expect(loss.locator(".strip")).to_have_count(101)
    expect(chart(page, "auc (test)").locator(".latest")).to_have_text("Latest: 0.99996")
    expect(page.locator("#chart-notes")).to_contain_text("Each column stands for 16 rounds.")
    expect(page.locator("#chart-notes")).to_contain_text("their own over at most 1,500 rounds")

    page.get_by_label("From round").fill("330")
    page.get_by_label("To round").fill("339")
    press(page, "Show")
    expect(loss.locator(".strip")).to_have_count(10)
    expect(loss.locator(".strip").nth(3)).to_contain_text("site-2: 99")

    page.goto(f"{branch.path}?leaf=site-2&last=0&first=")
    expect(loss.locator(".strip").nth(20)).to_contain_text(" to 99")


def test_the_time_chart_keeps_the_slowest_round_of_each_column(window, federation, member, stack):
    branch = federation(0, files_per_aggregation=1)
    slow = "at + CASE n WHEN 102 THEN interval '55 s' ELSE interval '21 s' END"
    history = HISTORY.replace("at + interval '21 s'", slow).replace(
        "random() * interval", "interval"
    )
    sql(stack, history, branch.id, 1, 201)
    page = window(member(branch), branch.path)
    await_charts(page)
    column = chart(page, "Time per round").locator(".strip").nth(25)
    expect(column).to_contain_text("Round 102, the slowest in its column")
    expect(column).to_contain_text("Aggregating: 35 s")


def test_every_metric_can_be_reached_and_every_cap_is_stated(window, federation, member):
    branch = federation(1)
    metrics = {f"m{index}": index for index in range(13)} | {"recall": [0.5, 0.75], "z": None}
    result_id = train(branch, metrics)
    for index in range(9):
        report(branch.leaves[0], None, json.dumps(metrics | {"try": index}), "non-federated")
    page = window(member(branch), branch.path)
    titles = [f"{name} (test)" for name in ["z", *list(metrics)[:13], "recall[0]", "recall[1]"]]
    expect(page.locator("#more-metrics")).to_contain_text("5 of 16 metrics")
    for first in range(0, 16, 5):
        if first:
            page.locator("#metrics-on").click()
        expect(page.locator("figure h3")).to_have_text([*titles[first:][:5], "Time per round"])

    newest = page.locator("#baselines tr").first
    expect(newest.get_by_role("listitem").first).to_have_text("z not finite")
    newest.get_by_text("5 more").click()
    expect(newest.get_by_text("recall[1]")).to_be_visible()
    page.locator("#older").click()
    expect(page.locator("#baselines tr")).to_have_count(1)

    page.goto(f"{branch.path}/rounds/{result_id}")
    expect(page.locator("#more-metrics")).to_contain_text("12 of 16 metrics")
    page.locator("#metrics-on").click()
    expect(page.locator("#uploads thead .label")).to_have_text(titles[12:])

    result_id = train(branch, {"curve": [1] * 9000, "loss": 2, "\0": 3})
    page.goto(f"{branch.path}?metric=loss (test)")
    expect(chart(page, "loss (test)").locator(".latest")).to_have_text("Latest: 2")
    expect(page.locator("#chart-notes")).to_contain_text("more than 1,000 metrics")
    page.goto(f"{branch.path}/rounds/{result_id}")
    expect(page.locator("#leaves")).to_contain_text("at most 1,000 of each report")


def test_values_are_read_by_keyboard_and_by_touch_on_a_phone(window, federation, member):
    branch = federation(1, files_per_aggregation=2)
    long = "W" * 180
    branch.add_leaf(long)
    for loss in (0.99996, 0.99997, 0.9999701):
        result_id = train(branch, {"loss": loss}, {"loss": 0.99997012, long: 5})
    page = window(member(branch), branch.path, has_touch=True, viewport=PHONE)
    loss = chart(page, "loss (test)")
    plot, readout = loss.get_by_role("slider"), loss.locator(".readout")
    plot.focus()
    expect(readout).to_contain_text("site-0: 0.9999701\n")
    expect(readout).to_contain_text(f"{long}: 0.99997012")
    page.keyboard.press("ArrowLeft")
    train(branch, {"loss": 1}, {"loss": 1})
    expect(loss.locator(".strip")).to_have_count(4)
    expect(readout).to_contain_text("Round 2")
    expect(readout).to_be_visible()
    expect(plot).to_have_attribute("aria-valuenow", "2")
    loss.locator(".strip").first.tap()
    expect(readout).to_contain_text("site-0: 0.99996")
    assert not page.evaluate("document.documentElement.scrollWidth > innerWidth")

    def colour():
        entry = loss.locator(".legend li", has_text=long)
        return entry.evaluate("item => getComputedStyle(item, '::before').backgroundColor")

    before = colour()
    page.get_by_label("Leaf", exact=True).select_option(long)
    press(page, "Show")
    expect(loss.locator(".legend")).not_to_contain_text("site-0")
    assert colour() == before

    page.goto(f"{branch.path}/rounds/{result_id}")
    short = page.locator("#uploads .label", has_text="site-0").bounding_box()
    assert short["height"] < 30
    assert page.get_by_role("cell", name="first").bounding_box()["x"] < PHONE["width"] / 2


def test_a_chart_says_who_never_reports_and_when_reports_are_too_many(
    window, federation, member, stack
):
    branch = federation(4)
    result_id = train(branch, {"accuracy": 0.7}, {"accuracy": 0.8}, {"accuracy": 0.9})
    page = window(member(branch), branch.path)
    accuracy = chart(page, "accuracy (test)")
    expect(accuracy.locator(".latest")).to_have_text("Latest: 0.8")
    expect(accuracy.locator(".cautions")).to_have_text("Never reported by site-3.")
    again = """
        INSERT INTO metrics (branch_id, leaf_id, lane_id, mode, data)
        SELECT branch_id, leaf_id, lane_id, mode, data FROM metrics, generate_series(1, 4001)
        WHERE lane_id = $1
    """
    sql(stack, again, result_id)
    expect(page.locator("#chart-notes")).to_contain_text("too many reports")
    expect(accuracy.locator(".legend")).to_contain_text("Range of the leaves")
