"""The audit log's pages, downloads when signed out, and addresses that lead nowhere."""

import csv
import re
import uuid
from datetime import datetime

from playwright.sync_api import expect

from tests.dashboard.steps import fields, press
from tests.support.accounts import Person
from tests.support.federation import data, failure


def test_the_servers_log_says_who_did_what_in_which_tree_and_when(window, stack):
    mark = uuid.uuid4().hex[:8]
    admin, other = Person(stack.access, admin=True, name=f"Émile {mark}"), Person(stack.access)
    tree = data(admin.http.post("/trees", json={"name": f"trial {mark}"}), 201)
    other.joins(tree["id"], "viewer")
    for is_admin in (True, False):
        data(admin.http.patch(other.path, json={"is_admin": is_admin}))
    data(admin.http.delete(f"/trees/{tree['id']}"))

    page = window(admin, "/audit", timezone_id="Pacific/Auckland")
    page.get_by_label("Operator").fill(f"éMILE {mark[:6]}")
    press(page, "Filter")
    expect(page.locator("summary")).to_contain_text(
        [
            f"Deleted the tree trial {mark}",
            f"Took admin rights away from {other.name}",
            f"Made {other.name} an admin",
            f"Created the tree trial {mark}",
        ]
    )
    cells = page.locator("tr", has_text="Created the tree").get_by_role("cell")
    at = datetime.fromisoformat(tree["created_at"])
    expect(cells.first).to_contain_text(f"{at:%Y-%m-%d %H:}")
    expect(cells.nth(3)).to_have_text(f"trial {mark}")

    page.get_by_label("Kind").select_option("tree")  # Chosen, and not applied.
    with page.expect_download() as download:
        press(page, "Export CSV")
    rows = csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines())
    assert [(row["type"], row["tree"]) for row in rows] == [
        ("tree.deleted", f"trial {mark}"),
        ("tree.created", f"trial {mark}"),
    ]


def test_a_download_while_signed_out_leads_to_the_sign_in(window, federation, member):
    branch = federation(1, current="per-field", field_primitives={"a": "sum"})
    result = f"{branch.path}/rounds/{branch.send(fields('a'))['aggregation_id']}"
    for path, control in [(result, "Download the result"), (f"{branch.path}/audit", "Export CSV")]:
        page = window(member(branch), path)
        page.context.clear_cookies()
        page.get_by_text(control).click()
        page.wait_for_url(re.compile(rf"/sign-in\?next={path.replace('/', '%2F')}($|%3F)"))


def test_an_unknown_address_is_a_page_for_a_person_and_json_for_a_program(window, federation):
    page = window(path="/nope")
    expect(page.get_by_role("heading")).to_have_text("Not found")
    http = federation(0, files_per_aggregation=2).http
    failure(http.get(page.url), 404)
    failure(http.get("/nope", headers={"accept": "text/html"}), 404)
