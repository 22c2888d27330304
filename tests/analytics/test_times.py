"""`describe` takes dates and durations, and names categories as they are spelled."""

import json
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedgrove import AnalyticsWarning, InvalidInput
from tests.analytics.sites import describe_at, pooled

DAYS = [date(2020, 1, 1) + timedelta(3 * n) for n in range(40)]
MOMENTS = pd.Series(pd.date_range("2020-03-28", periods=40, freq="97min", tz="Europe/Paris"))
STAYS = [timedelta(hours=5 * n - 20) for n in range(40)]


def assert_like_pandas(found, values):
    expected = pd.Series(values).describe()
    for statistic in ("min", "25%", "50%", "75%", "max", "mean"):
        assert abs(found[statistic] - expected[statistic]) <= timedelta(microseconds=2), statistic
    assert found.count == expected["count"]
    assert found.std.total_seconds() == pytest.approx(pd.Series(values).std().total_seconds())


def test_dates_in_every_type_are_pooled_through_the_platform(per_field):
    sites = [
        {"x": [*DAYS, None]},
        pl.DataFrame({"x": DAYS}),
        pd.DataFrame({"x": pd.to_datetime([*DAYS, None]).as_unit("ns")}),
        {"x": np.array(DAYS, "M8[D]")},
        {"x": []},
    ]
    found = describe_at(per_field(5), sites, exact=True)
    assert_like_pandas(found["x"], pd.to_datetime(DAYS * 4))
    assert (found["x"].missing, found.rounds) == (2, 3)
    assert json.loads(json.dumps(found.to_dict()))["columns"]["x"]["min"] == "2020-01-01T00:00:00"
    assert ["min", "2020-01-01"] in map(str.split, str(found).splitlines())
    assert found.to_pandas()["x"]["max"] == pd.Timestamp(DAYS[-1])


def test_times_in_different_zones_are_pooled_as_instants():
    columns = [MOMENTS, pl.Series(MOMENTS.dt.tz_convert("Asia/Tokyo").tolist()), MOMENTS.tolist()]
    found = pooled([{"x": each} for each in columns], exact=True)["x"]
    assert_like_pandas(found, pd.concat([MOMENTS] * 3))
    assert found.min == datetime(2020, 3, 27, 23, tzinfo=UTC)
    named = pooled([{"x": each[:1]} for each in columns], categories="x", min_count=1)["x"]
    assert named.counts == {"2020-03-27 23:00:00+00:00": 3}


def test_durations():
    columns = [STAYS, pl.Series(STAYS), pd.Series(STAYS), np.array(STAYS, "m8[h]")]
    found = pooled([{"x": each} for each in columns], exact=True)
    assert_like_pandas(found["x"], STAYS * 4)
    written = found.to_dict()["columns"]["x"]
    assert (written["min"], pd.Timedelta(written["max"])) == ("-P0DT20H0M0S", STAYS[-1])


@given(
    st.lists(st.datetimes(datetime(1900, 1, 1), datetime(2100, 1, 1)), min_size=2, max_size=60),
    st.sampled_from(["D", "s", "us"]),
)
def test_a_percentile_of_dates_is_within_its_error(moments, unit):
    values = np.array(moments, f"M8[{unit}]").astype("M8[us]")
    found = pooled([{"x": values}, {"x": values[::2]}], [10, 50], min_count=1)["x"]
    for percentile, value in found.percentiles.items():
        true = pd.Series(np.append(values, values[::2])).quantile(percentile / 100)
        assert abs(value - true) <= found.errors[percentile] + timedelta(microseconds=2)


def test_a_histogram_of_dates_takes_dates_as_its_edges():
    edges = [date(2020, month, 1) for month in (1, 2, 3, 5)]
    histogram = pooled([{"x": DAYS}] * 2, bins=edges)["x"].histogram
    assert ([edge.date() for edge in histogram.edges], histogram.counts) == (edges, [22, 18, 40])
    with pytest.raises(InvalidInput, match="holds dates, and its edges in `bins` are numbers"):
        pooled([{"x": DAYS}], bins=[0, 10])


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ([DAYS, range(40)], "numbers at one site and dates at another"),
        ([DAYS, MOMENTS], "dates at one site and times with a time zone at another"),
        ([STAYS, DAYS], "dates at one site and durations at another"),
        ([[*DAYS, "soon"]], "holds 'soon' among dates"),
        ([np.array(["12000-01-01"], "M8[D]")], "outside the years 1 to 9999"),
        ([np.array([3], "m8[M]")], "no fixed unit"),
        ([["63", "4l"]], "holds '4l'"),
    ],
)
def test_values_of_different_kinds_are_never_pooled(columns, cause):
    with pytest.raises(InvalidInput, match=cause):
        pooled([{"x": each} for each in columns])


def test_polars_integers_of_128_bits():
    column = pl.Series([*range(20), None], dtype=pl.Int128)
    found = pooled([{"x": column, "code": column // 10}], categories="code")
    assert (found["x"].mean, found["x"].missing) == (9.5, 1)
    assert found["code"].counts == {"0": 10, "1": 10}


@pytest.mark.parametrize("kind", [list, pd.Series, pl.Series, pd.Categorical])
def test_text_codes_keep_their_spelling(kind):
    codes = ["008.0", "038.0", "250", "250.0"]
    with pytest.warns(AnalyticsWarning, match=r"'250' and '250\.0'"):
        found = pooled([{"x": kind([*codes * 10, None])}], categories="x")["x"]
    assert (found.counts, found.missing) == (dict.fromkeys(codes, 10), 1)


@pytest.mark.parametrize(("first", "second"), [("1,5", 1.5), ("01", 1), ("1.0", "1")])
def test_one_number_in_two_spellings_is_pointed_out(first, second):
    with pytest.warns(AnalyticsWarning, match="counted apart") as caught:
        pooled([{"x": [first] * 10}, {"x": [second] * 10}], categories="x")
    assert all(repr(str(each)) in str(caught[0].message) for each in (first, second))
