"""save_analytics, save_fields and read_analytics, alone and beside the published client."""

import math
import warnings
from decimal import Decimal
from functools import partial

import branchkey
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedgrove import AnalyticsWarning, InvalidInput, RoundRefused
from fedgrove.analytics import read_analytics
from fedgrove.analytics.bundles import bundle
from fedgrove.analytics.columns import as_fields
from fedgrove_aggregation.bundles import suggested_operation
from tests.support.waiting import eventually


def totals(*sites, **operations):
    bundles = [bundle({"x": site}, min_count=1) for site in sites]
    return {
        name: getattr(np, operations.get(name, suggested_operation(name)))(
            [each[name] for each in bundles], axis=0
        )
        for name in bundles[0]
    }


@pytest.mark.filterwarnings("ignore:.*(missing|NaN)")
def test_both_clients_share_a_run_that_is_refused_assigned_started_and_aggregated(
    per_field, operator, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    branch = per_field()
    here = {"age": np.array([40, 50, 61], np.int16), "volume": np.array([1.5, np.nan, 2.5])}
    there = {"age": np.array([33.0, 70.0]), "volume": np.array([8, 0.25], np.float32)}
    ours = branch.leaves[0].client()
    ours.save_analytics = partial(ours.save_analytics, min_count=1)
    with branchkey.Client(
        credentials=branchkey.Credentials.from_dict(branch.leaves[1].credentials),
        api_config=branchkey.APIConfig(host=branch.url, ssl=False),
    ) as theirs:
        own = {"spacing": np.array([1.0, 0.8]), "channels": 4, "modality": "ct", "flag": True}
        for method, entries in (("save_analytics", here), ("save_fields", own)):
            a, b = (dict(np.load(getattr(c, method)(entries))) for c in (ours, theirs))
            np.testing.assert_equal(a, b)
            assert all((a[k].dtype, a[k].shape) == (b[k].dtype, b[k].shape) for k in a)

        theirs.file_upload(theirs.save_analytics(there))
        ours.file_upload(ours.save_analytics(here))
        with pytest.raises(RoundRefused, match="unassigned_field"):
            ours.queue.get(block=True, timeout=60)

        eventually(lambda: theirs.run_status == "pause")
        operator.assign(branch.id, {f.name: f.suggested for f in operator.fields(branch.id)})
        operator.set_run(branch.id, "start")
        eventually(lambda: theirs.run_status == "start")
        theirs.file_upload(theirs.save_analytics(there))
        ours.file_upload(ours.save_analytics(here))
        results = [
            ours.read_analytics(client.file_download(client.queue.get(block=True, timeout=60)))
            for client in (ours, theirs)
        ]
    assert results[0] == results[1]
    for name, found in results[0].items():
        x = np.concatenate([here[name], there[name]])
        missing, x = np.isnan(x).sum(), x[~np.isnan(x)]
        assert found == pytest.approx(
            (len(x), missing, x.min(), x.max(), x.mean(), x.var(), x.std())
        )


@pytest.mark.parametrize(
    "column",
    [
        [1, None, 4],
        (1.0, math.nan, 4.0),
        [Decimal(1), pd.NA, np.int8(4)],
        np.ma.array([1, 99, 4], mask=[0, 1, 0]),
        pd.Series([1, None, 4]),
        pd.Series([1, None, 4], dtype="Int8"),
        pd.Series([1, None, 4], dtype="Float32"),
        pd.Series([1, None, 4], dtype=object),
        pd.Series([1, None, 4], dtype="category"),
        pd.array([1, None, 4]),
        pl.Series([1, None, 4]),
        pl.Series([1, math.nan, 4], dtype=pl.Float32, strict=False),
        pl.Series([Decimal(1), None, Decimal(4)]),
    ],
)
def test_every_librarys_missing_value_is_counted_and_left_out(column):
    with pytest.warns(AnalyticsWarning, match="1 missing values of 3"):
        fields = bundle({"x": column}, min_count=1)
    assert {name: (value.dtype.name, *value) for name, value in fields.items()} == {
        **{"x_n": ("int64", 2), "x_nan": ("int64", 1), "x_sum": ("float64", 5)},
        **{"x_sumsq": ("float64", 17), "x_min": ("float64", 1), "x_max": ("float64", 4)},
    }
    with pytest.raises(InvalidInput, match="missing"):
        bundle({"x": column}, "raise", 1)


@pytest.mark.parametrize(
    ("column", "cause"),
    [
        ([], "no values"),
        (pl.Series([None], dtype=pl.Int64), "no values"),
        ([1, math.inf], "infinite"),
        ([1e200], "overflow"),
        (pd.Series(["1", "?"]), "not a number"),
        (pd.Series(pd.to_datetime(["2020-01-01"])), "datetime64"),
        ([1j], "complex"),
        (np.ones((2, 2)), "one dimension"),
        ([[1], [1, 2]], "not an array"),
    ],
)
def test_a_column_that_has_no_six_numbers_is_named(column, cause):
    with pytest.raises(InvalidInput, match=f"'x'.*{cause}"):
        bundle({"x": column}, min_count=1)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_save_fields_takes_a_librarys_columns_unless_values_are_missing(frame):
    fields = as_fields(frame({"size": [2**60 + 1, 2], "modality": ["ct", "pet"]}))
    np.testing.assert_array_equal(fields["size"], np.array([2**60 + 1, 2]), strict=True)
    np.testing.assert_array_equal(fields["modality"], np.array(["ct", "pet"]), strict=True)
    with pytest.raises(InvalidInput, match="'size' has 1 missing"):
        as_fields(frame({"size": [1, None]}))


@given(st.integers(0, 2**32), st.integers(-170, 140), st.integers(0, 18), st.sampled_from([1, 400]))
def test_a_variance_is_right_or_else_is_nan_with_a_warning(seed, size, closeness, count):
    rng = np.random.default_rng(seed)
    sites = [10.0**size * (1 + rng.normal(0, 10.0**-closeness, count)) for _ in range(3)]
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        found = read_analytics(totals(*sites))["x"]
    records = np.concatenate(sites)
    assert found.mean == pytest.approx(records.mean(), rel=1e-13, abs=0)
    assert math.isnan(found.std) == bool(warned)
    if not warned:
        assert found.variance == pytest.approx(np.var(records - records[0]), rel=1e-4, abs=0)
    assert not warned or closeness > 3 or size < -140


def test_a_constant_has_no_variance_and_ddof_is_numpys():
    assert read_analytics(totals([1e9 + 0.1] * 7, [1e9 + 0.1]))["x"].variance == 0
    assert read_analytics(totals([1, 2], [6]), ddof=1)["x"].variance == pytest.approx(7)


@pytest.mark.parametrize("wrong", [{"x_n": "mean"}, {"x_sumsq": "min"}, {"x_max": "min"}])
def test_totals_from_the_wrong_operations_are_not_passed_off(wrong):
    with pytest.raises(InvalidInput, match="cannot be the totals"):
        read_analytics(totals([1, 2, 3], [10, 20, 30], **wrong))
