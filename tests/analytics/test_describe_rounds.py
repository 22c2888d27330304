"""describe through the real stack."""

import json
import stat

import numpy as np
import pandas as pd
import polars as pl
import pytest

from fedgrove import AnalyticsWarning, InvalidInput, RoundRefused
from fedgrove.analytics.job import job
from fedgrove.analytics.question import Question
from tests.analytics.sites import describe_at
from tests.support.federation import in_parallel

TABLE = {"age": np.arange(40.0), "mass": np.arange(40.0) / 7}


def refusals(branch, *calls):
    def site(leaf, call):
        with leaf.client() as client, pytest.raises(RoundRefused) as refused:
            call(client)
        return refused.value

    return in_parallel(site, branch.leaves, calls)


def test_sites_with_pandas_polars_and_numpy_get_the_table_of_the_pooled_records(per_field):
    rng = np.random.default_rng(0)
    frames = [
        pd.DataFrame({"age": rng.integers(18, 90, n), "mass": rng.lognormal(4, 0.2, n)})
        for n in (30, 200, 70)
    ]
    frames[1].loc[::9, "mass"] = np.nan
    tables = [
        frames[0],
        pl.DataFrame(frames[1].to_dict("list")).fill_nan(None),
        {name: column.to_numpy() for name, column in frames[2].items()},
    ]
    found = describe_at(per_field(3), tables, exact=True)
    expected = pd.concat(frames).describe()
    pd.testing.assert_frame_equal(found.to_pandas().loc[expected.index], expected, rtol=1e-13)
    assert (found.sites, found["mass"].missing) == (3, 23)


def test_it_neither_consults_the_map_nor_adds_to_the_discovered_fields(per_field):
    branch = per_field(age="max", never_sent="sum")
    assert describe_at(branch, [TABLE, TABLE])["age"].mean == 19.5
    fields = branch.get("/fields")
    assert [(f["name"], f["leaves"]) for f in fields] == [("age", []), ("never_sent", [])]


@pytest.mark.parametrize(
    ("options", "field", "quoted"),
    [
        ({"exact": True}, "exact", "(site-1) = 'true'"),
        ({"min_count": 1}, "min_count", "(site-1) = '1'"),
        ({"percentiles": [25, 50, 76]}, "percentiles", "[25.0, 50.0, 76.0]"),
        ({"columns": ["age"]}, "columns", """(site-1) = '["age"]'"""),
        ({"bins": 3}, "bins", "(site-0) = 'null'"),
    ],
)
def test_sites_that_ask_differently_are_refused_before_a_statistic_leaves(
    per_field, tmp_path, options, field, quoted
):
    branch, log = per_field(), tmp_path / "log"
    for refused in refusals(
        branch, lambda c: c.describe(TABLE, log=log), lambda c: c.describe(TABLE, **options)
    ):
        assert (refused.reason, refused.fields) == ("must_match", [f"__fg_must_match:{field}"])
        assert "The sites' calls differ" in str(refused)
    assert quoted in branch.get("/audit", type="aggregator.schema_validation.failed")[0]["message"]
    assert [json.loads(line)["columns"] for line in log.read_text().splitlines()] == [{}]

    branch.set_run("start")
    assert describe_at(branch, [TABLE, TABLE])["age"].count == 80


def test_a_site_that_starts_over_in_mid_job_is_refused(per_field):
    def restarts(client):
        client.exchange(next(job(TABLE, Question())).fields, label="describe, step 1")
        client.describe(TABLE)

    branch = per_field()
    for refused in refusals(branch, lambda c: c.describe(TABLE), restarts):
        assert sorted(refused.labels) == ["describe, step 1", "describe, step 2"]
    assert describe_at(branch, [TABLE, TABLE])["age"].count == 80


def test_a_site_that_sends_ordinary_fields_meanwhile_is_told_so(per_field):
    branch = per_field(total="sum")
    for refused in refusals(
        branch, lambda c: c.describe(TABLE), lambda c: c.exchange({"total": 1})
    ):
        assert "The sites asked different questions" in str(refused)


def test_a_small_site_withholds_and_the_others_are_warned(per_field):
    with pytest.warns(AnalyticsWarning, match="withheld 'age'"):
        found = describe_at(per_field(), [TABLE, {"age": [500] * 9, "mass": []}])
    assert (found["age"].withheld, found["age"].sites, found["age"].max) == (1, 1, 39)
    assert (found["mass"].withheld, found["mass"].sites) == (0, 1)


def test_the_log_is_private_and_has_a_line_for_every_round(per_field, tmp_path):
    log = tmp_path / "sent.jsonl"
    found = describe_at(per_field(1), [TABLE], log=log)
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    assert [line["step"] for line in lines] == list(range(1, found.rounds + 1))
    assert lines[1]["columns"]["age"]["sum"] == 780
    assert stat.S_IMODE(log.stat().st_mode) == 0o600


def test_a_learning_branch_is_named_as_the_cause(federation):
    with pytest.raises(InvalidInput, match="needs a per-field branch"):
        federation().leaves[0].client().describe(TABLE)


def test_waiting_for_a_site_that_never_comes_times_out(per_field):
    with pytest.raises(TimeoutError):
        per_field().leaves[0].client().describe(TABLE, timeout=0.3)
