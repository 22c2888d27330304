"""What describe keeps at the site, and what it does with input that it cannot use."""

import json
import math
import tracemalloc
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

from fedgrove import AnalyticsWarning, InvalidInput
from tests.analytics.sites import pooled

USUAL = {"x": np.arange(100.0)}


def uploads_of(site, tables, **options):
    sent = []
    pooled(tables, sent=sent, **options)
    return [{name: v.tolist() for name, v in uploads[site].fields.items()} for uploads in sent]


@pytest.mark.parametrize("options", [{"bins": 4}, {"exact": True}, {"categories": ["x"]}])
def test_a_withheld_column_leaves_no_trace_of_its_values_or_their_number(options):
    usual = {"x": np.arange(100.0) // 20}
    few, others = {"x": [1e6, 2.5]}, {"x": [1, 2, 3, 1, 2, 3, 1, 2, 3, None]}
    assert uploads_of(1, [usual, few], **options) == uploads_of(1, [usual, others], **options)


def test_a_site_without_values_changes_nothing_but_the_missing_count():
    alone = pooled([USUAL], bins=5).to_dict()["columns"]["x"]
    together = pooled([USUAL, {"x": [None, None]}], bins=5).to_dict()["columns"]["x"]
    assert together == alone | {"missing": 2}


def test_a_column_that_every_site_withholds_has_no_statistics():
    description = pooled([{"x": [1, 2]}, {"x": [3]}], bins=3)
    found = description["x"]
    assert (found.count, found.withheld, found.histogram) == (0, 2, None)
    assert all(map(math.isnan, [found.mean, found.std, found.min, found["50%"], found.errors[50]]))
    assert "nan" not in str(description)


def test_a_rare_category_is_in_no_upload_and_no_result():
    sites = [["flu"] * 30 + ["kuru"] * 9 + [None, " "], ["flu"] * 3 + ["gout"] * 10]
    sent = []
    found = pooled([{"x": site} for site in sites], categories="x", sent=sent)["x"]
    assert (found.counts, found.other, found.missing) == ({"flu": 33, "gout": 10}, 9, 2)
    renamed = [{"x": ["a longer name" if v == "kuru" else v for v in site]} for site in sites]
    plain = [{"x": site} for site in sites]
    assert uploads_of(0, renamed, categories="x") == uploads_of(0, plain, categories="x")
    assert "kuru" not in json.dumps([upload.account for uploads in sent for upload in uploads])


def test_given_categories_are_named_if_the_sites_together_have_enough():
    site = {"x": ["a"] * 6 + ["b"] * 2 + ["c"] * 12}
    found = pooled([site, site], categories={"x": ["a", "b", "never"]})["x"]
    assert (found.counts, found.other) == ({"a": 12, "never": 0}, 28)


def test_sites_that_store_a_code_in_different_types_agree_on_it():
    columns = [
        np.ones(10, "f4"),
        np.ones(10, bool),
        ["1", " 1", "TRUE", "True", Decimal("1.00")] * 2,
        pd.Series([1] * 10 + [None], dtype="category"),
        pl.Series(["1"] * 10 + [None], dtype=pl.Categorical),
    ]
    found = pooled([{"x": column} for column in columns], categories=["x"])["x"]
    assert (found.counts, found.missing) == ({"1": 50}, 2)


def test_sites_that_store_a_date_in_different_types_agree_on_it():
    days = [[date(2020, 1, 2)] * 10, [datetime(2020, 1, 2)] * 10, ["2020-01-02"] * 10]
    days += [
        pd.Series(pd.to_datetime(days[0])),
        pl.Series(days[0]),
        [pd.Timestamp(2020, 1, 2)] * 10,
    ]
    assert pooled([{"x": day} for day in days], categories="x")["x"].counts == {"2020-01-02": 60}


def test_spaces_in_a_name_do_not_matter_and_a_difference_in_case_is_pointed_out():
    sites = [{"x": ["Ward A", "Ward  A", "Ward\u00a0A"] * 4}, {"x": ["ward a"] * 2 + ["B"] * 10}]
    with pytest.warns(AnalyticsWarning, match="'Ward A' and 'ward a' in 'x' are counted apart"):
        assert pooled(sites, categories="x")["x"].counts == {"Ward A": 12, "B": 10}
    with pytest.warns(AnalyticsWarning, match="'b' and 'B'"):
        pooled(sites[1:], categories={"x": ["b"]})


@pytest.mark.parametrize(
    ("start", "kind", "gap"), [(2**62, int, math.nan), (2**63, int, None), (2**62, Decimal, None)]
)
def test_huge_integers_in_a_list_keep_their_spread_beside_a_missing_value(start, kind, gap):
    found = pooled([{"x": [*map(kind, range(start, start + 20)), gap]}])["x"]
    assert (found.variance, found.missing) == (35, 1)


def test_masked_values_are_missing_in_a_list_of_scans_too():
    found = pooled([{"x": [np.ma.array([1, 2, 999], mask=[0, 0, 1])] * 10}])["x"]
    assert (found.mean, found.missing) == (1.5, 10)


def test_thousands_of_names_are_all_found():
    sites = [{"x": np.arange(start, start + 3000).repeat(10)} for start in (0, 2000)]
    counts = pooled(sites, categories=["x"])["x"].counts
    assert counts == {str(code): 20 if 2000 <= code < 3000 else 10 for code in range(5000)}


def test_another_sites_name_for_a_category_cannot_command_the_terminal():
    assert "\x1b" not in str(pooled([{"x": ["\x1b[2J"] * 10}], categories=["x"]))


@pytest.mark.parametrize("count", [300, 5000, 100_000])
def test_the_quartiles_of_a_bell_are_placed_among_few_records(count):
    records = np.random.default_rng(3).normal(size=count)
    found = pooled([{"x": half} for half in np.split(records, 2)])["x"]
    assert 0 < found.errors[50] < 100 / count


def test_a_few_outliers_neither_show_nor_blur_the_percentiles_of_the_rest():
    found = pooled([{"x": [0] * 995 + [3, 70, 500, 9000, 10**6]}], [50, 98], bins=10)["x"]
    assert (found.percentiles, found.errors) == ({50: 0, 98: 0}, {50: 0, 98: 0})
    assert found.histogram.counts == [1000]


def test_a_crowd_of_zeros_among_floats_gives_exactly_zero_in_few_rounds():
    rng = np.random.default_rng(0)
    found = pooled([{"x": rng.lognormal(size=900) * (rng.random(900) < 0.4)}], 25)
    assert (found["x"].percentiles, found["x"].errors, found.rounds) == ({25: 0}, {25: 0}, 5)


def test_a_histogram_takes_in_the_few_records_beyond_its_edges():
    found = pooled([USUAL], bins=[3, 50, 80])["x"].histogram
    assert (found.edges, found.counts) == ([0, 50, 80], [50, 31])


def test_many_tied_records_give_an_exact_percentile_even_by_default():
    ages = np.random.default_rng(0).integers(30, 70, 2000)
    found = pooled([{"x": ages}])["x"]
    assert list(found.percentiles.values()) == np.percentile(ages, [25, 50, 75]).tolist()
    assert not any(found.errors.values())


def test_the_table_shows_the_spread_of_values_far_from_zero():
    records = 1e9 + np.random.default_rng(0).normal(0, 0.01, 1000)
    description = pooled([{"x": half} for half in np.split(records, 2)], ddof=0)
    assert description["x"].variance == pytest.approx(np.var(records - 1e9), rel=1e-12)
    assert f"{records.max():.15g}" in str(description)


def test_float32_percentiles_take_five_rounds():
    sites = [np.random.default_rng(i).normal(size=1_200_000).astype("f4") for i in range(2)]
    description = pooled([{"x": site} for site in sites], [0.5, 99.5], exact=True)
    expected = np.percentile(np.concatenate(sites), [0.5, 99.5]).tolist()
    assert (list(description["x"].percentiles.values()), description.rounds) == (expected, 5)


def test_a_wide_table_takes_more_rounds_instead_of_larger_uploads():
    records, sent = np.random.default_rng(0).normal(size=(50, 200)), []
    found = pooled([records], exact=True, sent=sent)
    assert [column["25%"] for column in found.values()] == np.percentile(records, 25, 0).tolist()
    assert max(sum(v.nbytes for v in uploads[0].fields.values()) for uploads in sent) < 17e6


def test_chunks_are_never_held_together():
    def chunks():
        for seed in range(100):  # 20 MB in all.
            yield {"x": np.random.default_rng(seed).random(50_000, np.float32)}

    tracemalloc.start()
    found = pooled([chunks], exact=True)["x"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found["50%"] == np.percentile(np.concatenate([c["x"] for c in chunks()]), [50])[0]
    assert peak < 8e6


@pytest.mark.parametrize("later", [np.arange(99.0), np.append(np.arange(99.0), 7.0), None])
def test_chunks_that_change_between_readings_are_an_error(later):
    readings = iter([[USUAL]])
    with pytest.raises(InvalidInput, match="changed between two readings"):
        pooled([lambda: next(readings, [] if later is None else [{"x": later}])])


def test_only_the_named_columns_are_read_and_their_order_is_each_sites_own():
    table = {"b": USUAL["x"], "patient": ["Ada"] * 100, "a": USUAL["x"].reshape(4, 5, 5)}
    assert list(pooled([table], columns=["b", "a"])) == ["b", "a"]
    assert uploads_of(0, [table], columns=["b", "a"]) == uploads_of(0, [table], columns=["a", "b"])


@pytest.mark.parametrize(
    ("table", "options", "cause"),
    [
        ({"x": [1, "?"]}, {}, "'x' holds '\\?'.*`categories`"),
        ({"x": [1, math.inf]}, {}, "infinite"),
        ({"x": [np.timedelta64(3, "D"), 3.5]}, {}, "holds 3.5 among durations"),
        ({}, {}, "nothing to describe"),
        ([1, 2], {}, "not a table"),
        (iter([USUAL]), {}, "give a function"),
        (lambda: [], {}, "no chunk"),
        (lambda: [USUAL, {"y": [1]}], {}, "some of the chunks"),
        (pd.DataFrame([[1, 2]], columns=["x", "x"]), {}, "more than one column"),
        ({"x": ["n" * 300]}, {"categories": ["x"]}, "free text"),
        (USUAL, {"columns": ["y"]}, "no column 'y'; it has 'x'"),
        (USUAL, {"categories": ["y"]}, "not in the table"),
        (USUAL, {"percentiles": [101]}, "0 to 100"),
        (USUAL, {"percentiles": [math.nan]}, "0 to 100"),
        (USUAL, {"bins": [2, 1]}, "rising"),
        (USUAL, {"bins": {"y": 3}}, "not a numeric column"),
        (USUAL, {"bins": 10**9}, "at most"),
        (USUAL, {"min_count": -1}, "whole number"),
        (USUAL, {"exact": "no"}, "True or False"),
    ],
)
def test_unusable_input_is_named_before_anything_is_sent(table, options, cause):
    sent = []
    with pytest.raises(InvalidInput, match=cause):
        pooled([table], sent=sent, **options)
    assert not sent


def test_fractions_given_as_in_pandas_are_refused():
    with pytest.raises(InvalidInput, match="out of 100"):
        pooled([USUAL], [0.25, 0.5])
    assert pooled([USUAL], [0.25, 0.5, 100])
    assert pooled([USUAL], [1])
