"""What the server sends for each page, and to whom."""

import csv
import html
import io
import json
import re
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from fedgrove_aggregation.operations.catalog import OPERATIONS
from fedgrove_schema.services import SERVICE
from tests.dashboard.site import FORMULA, MARKUP, Site
from tests.dashboard.steps import report
from tests.support.accounts import Person
from tests.support.federation import data, npz
from tests.support.routes import route_table
from tests.support.servers import BUCKET, s3, sql
from tests.support.visitor import Visitor

PUBLIC = {"/sign-in", "/sign-in/link", "/sign-out", "/static/{version}/{name}"}
#: These have tests of their own, in test_sign_on.py and test_confirming.py.
PUBLIC |= {f"/sign-in/provider{part}" for part in ("", "/return", "/prove", "/connect")}
PUBLIC |= {"/sign-in/proof"}


@pytest.fixture(scope="module")
def site(stack):
    return Site(stack.access)


@pytest.fixture(scope="module")
def admin(site):
    return Visitor(site.admin.url).enter(site.admin)


def text_of(response):
    assert response.status_code == 200, response.text
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", response.text)).split())


def test_every_route_turns_away_those_it_is_not_for(stack, site, admin):
    routes = {route for route in route_table(stack) if not route[1].startswith("/api/")}
    private = {route for route in routes if route[1] not in PUBLIC}
    # Every change goes through the API, whose own routes are walked in tests/access.
    assert {route for route in private if route[0] != "GET"} == {("POST", "/check-settings")}
    ids = {"tree_id": site.tree_id, "branch_id": site.analytics.id, "account_id": site.owner.id}
    url, leaf = stack.access.url, site.analytics.leaves[0]
    outsiders = [Visitor(url), Visitor(url, authorization=leaf.http.headers["authorization"])]
    viewer = Visitor(url).enter(Person(stack.access).joins(site.tree_id, "viewer"))
    stranger = Visitor(url).enter(Person(stack.access))
    assert outsiders[0].send("POST", "/check-settings", service={}, shared="").status_code == 401

    for pattern in (path for method, path in private if method == "GET"):
        path = pattern.format(**ids, aggregation_id=site.result_id)
        for outsider in outsiders:
            assert outsider.http.get(path).headers["location"].startswith("/sign-in"), path
        open_to_all = pattern in ("/", "/account")
        hidden = 200 if open_to_all else 404 if "{" in pattern else 403
        seen = stranger.http.get(path)
        assert seen.status_code == hidden, path
        assert "cmd()" not in seen.text, path
        in_tree = pattern.startswith(("/trees/", "/branches/"))
        allowed = 403 if path.endswith("new-branch") else 200 if in_tree else hidden
        assert viewer.http.get(path).status_code == allowed, path
        page = admin.http.get(path)
        assert page.status_code == 200, path
        policy = page.headers["content-security-policy"]
        assert "default-src 'none'" in policy
        assert not re.search(r"unsafe|\*|https?:|data:", policy)
        assert page.headers["cache-control"] == "no-store"


def test_an_odd_query_is_a_page_and_never_a_server_error(site, admin):
    names = "before page leaves run span metric leaf name state type operator since until next"
    odd = ["\0", "-1", "9" * 30, "0001-01-01", "9999-12-31", "\u0661"]
    training, analytics = site.training.path, site.analytics.path
    paths = ["/", "/audit", "/audit.csv", training, f"{training}/leaves", f"{training}/rounds"]
    for path in [*paths, f"{analytics}/rounds/{site.result_id}"]:
        for value in odd:
            for group in (names.split(), ["since", "until"], ["metric", "leaf", "name"]):
                answer = admin.http.get(path, params=dict.fromkeys(group, value))
                assert answer.status_code in (200, 422), (path, group, value)
                assert "json" not in answer.headers["content-type"]


def test_the_forms_offer_all_that_the_tables_list(site, admin):
    form = text_of(admin.http.get(f"/trees/{site.tree_id}/new-branch"))
    for model in SERVICE.json_schema()["$defs"].values():
        assert model.get("description", "") in form
        assert all(
            name in form for name in model["properties"].keys() - {"current", "name", "every_leaf"}
        )
    page = text_of(admin.http.get(f"{site.analytics.path}/fields"))
    assert all(f"{name} {each.description}" in page for name, each in OPERATIONS.items())


def test_the_export_keeps_names_as_text_and_follows_the_filter(site, admin):
    def export(**query):
        answer = admin.http.get(f"/trees/{site.tree_id}/audit.csv", params=query)
        return list(csv.DictReader(io.StringIO(answer.content.decode("utf-8-sig"))))

    rows = export()
    entries = data(site.owner.http.get(f"/trees/{site.tree_id}/audit"))
    # The server writes an entry for a round that waits long at a time of its own.
    exported, listed = (
        [each["type"] for each in found if each["type"] != "round.held_up"]
        for found in (rows, entries)
    )
    assert exported == listed
    assert not [cell for row in rows for cell in row.values() if cell.startswith(tuple("=+-@\t\r"))]
    assert {"'" + FORMULA, MARKUP} <= {row["branch"] for row in rows}
    today = datetime.fromisoformat(rows[0]["at"]).astimezone(UTC).date()
    leaves = export(type="leaf", operator=site.owner.name, until=today)
    assert [json.loads(row["detail"])["name"] for row in leaves] == [FORMULA, MARKUP] * 2
    assert export(since=today + timedelta(1)) == export(operator="nobody") == []


def test_the_log_is_paged_and_the_export_is_whole(federation, admin, stack):
    branch = federation(1)
    query = """
        INSERT INTO audit (branch_id, type, detail)
        SELECT $1, 'run.pause', json_build_object('run_number', n) FROM generate_series(1, 1200) n
    """
    sql(stack, query, branch.id)
    first = admin.http.get(f"{branch.path}/audit?type=run.pause")
    older = html.unescape(re.search(r'id="older"[^>]*href="([^"]+)"', first.text)[1])
    numbers = re.findall(r"Paused run (\d+)", first.text + admin.http.get(older).text)
    assert list(map(int, numbers)) == list(range(1200, 1100, -1))
    assert admin.http.get(f"{branch.path}/audit.csv").text.count("Paused run") == 1200


def test_a_column_under_the_wrong_operation_is_not_given_a_mean(federation, admin):
    def six(*values):
        numbers = {"n": len(values), "nan": 0, "sum": sum(values), "min": min(values)}
        numbers |= {"max": max(values), "sumsq": sum(value**2 for value in values)}
        return npz(**{f"{c}_{key}": np.array([n]) for c in "ab" for key, n in numbers.items()})

    right = {"n": "sum", "nan": "sum", "sum": "sum", "sumsq": "sum", "min": "min", "max": "max"}
    operations = {f"{column}_{key}": name for column in "ab" for key, name in right.items()}
    wrong = operations | {"b_sumsq": "max"}
    branch = federation(2, current="per-field", field_primitives=wrong)
    result_id = branch.send(six(-3.0, 3.0), six(-1.0, 1.0))["aggregation_id"]
    data(branch.http.put(f"{branch.path}/field-primitives", json={"field_primitives": operations}))
    page = text_of(admin.http.get(f"{branch.path}/rounds/{result_id}"))
    assert "Max a 4 0 0 2.23607 -3 3 Field" in page
    assert "b_sumsq max 18" in page


@pytest.mark.parametrize("how", ["missing", "altered"])
def test_viewing_a_damaged_result_marks_it_lost(federation, admin, stack, how):
    branch = federation(1, current="per-field", field_primitives={"n": "sum"})
    lane = branch.send(npz(n=np.ones(1)))["aggregation_id"]
    ((name,),) = sql(stack, "SELECT result ->> 'id' FROM lanes WHERE id = $1", lane)
    if how == "missing":
        s3(stack).remove_object(BUCKET, name)
    else:
        altered = s3(stack).get_object(BUCKET, name).data[::-1]
        s3(stack).put_object(BUCKET, name, io.BytesIO(altered), len(altered))
    assert "missing or damaged" in text_of(admin.http.get(f"{branch.path}/rounds/{lane}"))
    assert branch.get(f"/aggregations/{lane}")["lost"]
    assert [entry["aggregation_id"] for entry in branch.get("/audit", type="result.lost")] == [lane]
    page = text_of(admin.http.get(f"{branch.path}/rounds/{lane}"))
    assert "Result lost" in page
    assert "Expired" not in page


def test_charts_take_any_report_and_give_many_leaves_a_range(federation, admin):
    branch = federation(10, files_per_aggregation=1)
    result_id = branch.send(npz(np.ones(1)))["aggregation_id"]
    for index, leaf in enumerate(branch.leaves):
        odd = {"flag": True, "note": "x", "nan": float("nan"), "huge": 10**400, "curve": [1]}
        report(leaf, result_id, json.dumps({"val": {"loss": index}, **odd}))
    report(leaf, result_id, "0.25", "train")
    page = text_of(admin.http.get(branch.path))
    assert "val.loss (test) Latest: 4.5" in page
    assert "Range of the leaves Unweighted mean" in page
    assert "value (train) Latest: 0.25" in page
    assert page.count("Latest: not finite") == 2
    assert page.count("Latest:") == 6
    assert "site-7: 7" in text_of(admin.http.get(branch.path, params={"leaf": "site-7"}))


def test_an_unchanged_page_is_not_drawn_again(federation, admin):
    branch = federation(2)

    def pulse():
        return {
            "x-pulse": re.search(r'"pulse" content="(.*?)"', admin.http.get(branch.path).text)[1]
        }

    # It also moves with the clock, which may strike once between two requests.
    assert 204 in [admin.http.get(branch.path, headers=pulse()).status_code for _ in range(5)]
    for change in (lambda: branch.leaves[0].upload(npz(np.ones(1))), lambda: branch.add_leaf("x")):
        before = pulse()
        change()
        assert admin.http.get(branch.path, headers=before).status_code == 200
