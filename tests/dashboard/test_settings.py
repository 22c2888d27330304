"""The Settings page shows what is saved, or says how it differs."""

import random
import re

from playwright.sync_api import expect

from tests.dashboard.steps import dialog, expect_toast, press
from tests.support.federation import data

#: A hidden page is not updated, as one is not between two of its refreshes.
FREEZE = """async still => {
    Object.defineProperty(document, "hidden", { value: still, configurable: true });
    await (await import(document.scripts[0].src.replace("forms", "live"))).refresh();
}"""


def box(page, name):
    return page.get_by_role("textbox", name=name)


def pace(branch, **settings):
    data(branch.http.patch(f"{branch.path}/pacing", json=settings))


def test_a_run_starts_on_the_settings_that_the_form_shows(window, federation, member):
    branch = federation(2, start=False)
    page = window(member(branch, "operator"), f"{branch.path}/settings")
    bar = page.locator("#saving")
    page.evaluate(FREEZE, True)
    pace(branch, results_expiry_time_s=999)
    press(page, "Start")
    expect(page.locator("#toast")).to_have_attribute("data-last", re.compile("settings have chan"))
    expect(box(page, "Keep results for")).to_have_value("999")
    page.evaluate(FREEZE, False)

    page.get_by_role("radio", name="fedopt").check()
    box(page, "Learning rate").fill("0.5")
    press(page, "Start")
    expect(dialog(page)).to_contain_text("your unsaved changes: Service, Learning rate.")
    press(dialog(page), "Cancel")
    assert branch.get()["run_status"] == "stop"

    branch.set_run("start")
    branch.set_run("pause")
    expect(page.locator("h1")).to_contain_text("Paused")
    expect(bar).to_contain_text("Not saved, and not used by this run: Service, Learning rate.")
    box(page, "Keep results for").fill("1200")
    press(page, "Save settings")
    expect(bar.get_by_role("alert")).to_contain_text("Nothing was saved; stop the run")
    press(page, "Start")
    expect(page.locator("#toast")).to_have_attribute("data-last", re.compile("was not started"))
    press(page, "Discard those")
    expect(page.get_by_role("radio", name="average").first).to_be_checked()

    press(page, "Start")
    press(dialog(page), "Save and start")
    expect_toast(page, "Run 1 is running.")
    assert branch.get()["service"] == branch.service | {"results_expiry_time_s": 1200}


def test_the_form_follows_a_colleague_and_never_overwrites_them(window, federation, member):
    branch = federation(2, start=False)
    page = window(member(branch, "operator"), f"{branch.path}/settings")
    bar, results, uploads = (
        page.locator("#saving"),
        box(page, "results for"),
        box(page, "uploads for"),
    )
    theirs = {"service": branch.service | {"current": "trimmed-mean", "trim_fraction": 0.25}}
    data(branch.http.put(f"{branch.path}/config", json=theirs | {"model_config": {"lr": 1.0}}))
    expect(box(page, "Trim fraction")).to_have_value("0.25")
    expect(box(page, "model_config")).to_have_value('{\n  "lr": 1.0\n}')
    press(page, "Save settings")
    expect_toast(page, "These settings were saved already.")

    page.evaluate(FREEZE, True)
    uploads.fill("700")
    pace(branch, results_expiry_time_s=999)
    press(page, "Save settings")
    expect(bar.get_by_role("alert")).to_contain_text("nothing was saved")
    expect(bar).to_contain_text("Keep results for is 999. Yours are not saved: Keep uploads for.")
    page.evaluate(FREEZE, False)
    press(page, "Keep mine")
    page.get_by_role("button", name="Save settings").dblclick()
    expect_toast(page, "Settings saved.")
    saved = {"input_expiry_time_s": 700, "results_expiry_time_s": 999}
    assert branch.get()["service"] == theirs["service"] | saved
    assert len(branch.get("/audit", type="branch.configured")) == 2

    results.fill("5")
    pace(branch, results_expiry_time_s=2000)
    expect(bar).to_contain_text("Someone else has saved other settings.")
    press(page, "Discard mine")
    expect(results).to_have_value("2000")
    expect(bar.get_by_role("status")).to_have_text("")


def test_leaving_per_field_asks_before_it_erases_the_operations(window, federation, member):
    branch = federation(2, start=False, current="per-field", field_primitives={"a": "sum"})
    page = window(member(branch, "operator"), f"{branch.path}/settings")
    page.get_by_role("radio", name="median").first.check()
    press(page, "Save settings")
    expect(dialog(page)).to_contain_text("Erase the operation of 1 field?")
    operations = {"field_primitives": {"a": "sum", "b": "min"}}
    data(branch.http.put(f"{branch.path}/field-primitives", json=operations))
    press(dialog(page), "Erase and save")
    expect(page.locator("#saving")).to_contain_text("nothing was saved")

    for answer, service in [("Cancel", "per-field"), ("Erase and save", "median")]:
        press(page, "Save settings")
        expect(dialog(page)).to_contain_text("Erase the operations of 2 fields?")
        press(dialog(page), answer)
        expect(page.locator("[aria-busy=true]")).to_have_count(0)
        assert branch.get()["service"]["current"] == service


def test_a_number_is_saved_as_it_was_meant_or_not_at_all(window, federation, member):
    optimizer = {"name": "adam", "learning_rate": 1, "beta_1": 0.5}
    branch = federation(2, start=False, current="fedopt", server_optimizer=optimizer)
    page = window(member(branch, "operator"), f"{branch.path}/settings")
    rate, beta = box(page, "Learning rate"), box(page, "Beta 1")
    rate.fill("0")
    expect(page.locator("#service-caution")).to_contain_text("never moves the model")
    press(page, "Save settings")
    expect_toast(page, "Settings saved.")
    expect(page.locator("#caution")).to_contain_text("never moves the model")

    rate.fill("1,000")
    press(page, "Save settings")
    expect(rate).to_have_accessible_description(re.compile("write 1000 or 1"))
    expect(page.locator("#saving")).to_contain_text("Nothing was saved")
    rate.clear()
    rate.press_sequentially("0,05")
    rate.hover()
    page.mouse.wheel(0, 100)
    beta.clear()
    expect(beta).to_have_attribute("placeholder", "0.9")
    beta.press("Enter")
    expect(beta).to_have_value("0.9")
    expect(rate).to_have_value("0.05")
    saved = branch.get()["service"]["server_optimizer"]
    assert (saved["learning_rate"], saved["beta_1"]) == (0.05, 0.9)

    def read(texts):
        source = "document.scripts[0].src.replace('forms', 'numbers')"
        return page.evaluate(f"async t => t.map((await import({source})).readNumber)", texts)

    rng = random.Random(0)
    numbers = [
        round(rng.uniform(-9, 9), rng.randint(0, 9)) * 10 ** rng.randint(-9, 9) for _ in range(500)
    ]
    assert [each["value"] for each in read([repr(each) for each in numbers])] == numbers
    for number, found in zip(
        numbers, read([repr(n).replace(".", ",") for n in numbers]), strict=True
    ):
        assert found.get("value") == number or re.search(r"\.\d{3}$", repr(number))
    grouped = [f"{rng.randint(100, 10 ** rng.randint(3, 9)) * 10:,}" for _ in range(100)]
    unclear = [text.replace(",", mark) for text in grouped for mark in ",. '"]
    unclear += ["1,234.5", "1.234,5", "0x10", "1e999", "1e-999", "Infinity", "5 s", "-", "1..2"]
    assert all("value" not in each for each in read(unclear))
