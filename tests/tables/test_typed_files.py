"""Parquet, Stata, SPSS and SAS files."""

import gzip
import math
from datetime import date, datetime, timedelta
from decimal import Decimal

import pandas as pd
import polars as pl
import pyreadstat
import pytest

from fedgrove import InvalidInput
from fedgrove.tables import read_table
from fedgrove.tables.formats import statistical
from fedgrove.tables.formats.calendars import as_displayed
from tests.tables.files import AGES, counts

TRIAL = pd.DataFrame({"age": [*AGES, math.nan], "arm": [1.0, 2.0] * 20 + [3.0], "site": "North"})
ARMS = {"arm": {1: "Placebo", 2: "Drug"}}
WRITERS = {
    "dta": pyreadstat.write_dta,
    "sav": pyreadstat.write_sav,
    "zsav": lambda *given, **more: pyreadstat.write_sav(*given, compress=True, **more),
    "por": pyreadstat.write_por,
    "xpt": pyreadstat.write_xport,
}


def test_parquet(tmp_path):
    columns = {
        "Age": pl.Series([63, None], dtype=pl.Int128),
        "chol": pl.Series([-99.9, 1.5], dtype=pl.Float32),
        "cost": [Decimal("1.25"), None],
        "^dose$": ["1.5", "NA"],
        "ward": ["NA", None],
    }
    pl.DataFrame(columns | {"scans": [[1], [2]]}).write_parquet(
        path := tmp_path / "site[1].parquet"
    )
    table = read_table(path, ["age", "chol", "cost", "^dose$"], categories="ward", missing="-99,9")
    assert table.rows() == [(63, None, 1.25, 1.5, "NA"), (None, 1.5, None, None, None)]
    assert read_table(path, "age", skip_rows=2).rows() == [(63,)]
    assert read_table(path).columns == [*columns, "scans"]
    with pytest.raises(InvalidInput, match="'scans' holds List"):
        read_table(path, "scans")
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InvalidInput, match="not sound Parquet"):
        read_table(path, "age")


@pytest.mark.parametrize("kind", WRITERS)
def test_a_statistical_file_is_known_by_its_content(tmp_path, saved, kind, monkeypatch):
    monkeypatch.setattr(statistical, "_CELLS_AT_A_TIME", 30)
    WRITERS[kind](TRIAL, path := tmp_path / "trial")
    for each in (path, saved(gzip.compress(path.read_bytes()))):
        table = read_table(each, "AGE", categories=["arm", "site"])
        assert table["AGE"].to_list() == [*AGES, None]
        assert (counts(table["arm"]), counts(table["site"])) == (
            {"1": 20, "2": 20, "3": 1},
            {"North": 41},
        )


@pytest.mark.parametrize("kind", WRITERS)
def test_a_file_that_was_cut_short_is_refused(tmp_path, kind):
    WRITERS[kind](pd.concat([TRIAL] * 5), path := tmp_path / "trial")
    path.write_bytes(path.read_bytes()[:-333])
    with pytest.raises(InvalidInput, match=r"cannot be read|cut short"):
        read_table(path, "age")


@pytest.mark.parametrize("kind", ["dta", "sav"])
def test_categories_take_their_labels_and_numbers_do_not(tmp_path, kind):
    WRITERS[kind](TRIAL, path := tmp_path / "trial", variable_value_labels=ARMS)

    def arms(**options):
        return counts(read_table(path, categories="arm", **options)["arm"])

    assert arms() == {"Placebo": 20, "Drug": 20, "3": 1}
    assert arms(labels=False) == {"1": 20, "2": 20, "3": 1}
    assert arms(missing=["arm=1", "arm=drug"]) == {"3": 1, None: 40}
    assert read_table(path, "arm")["arm"].sum() == 63
    assert read_table(path, "arm", missing="Drug")["arm"].sum() == 23
    assert counts(read_table(path, skip_rows=41)["arm"]) == {"Placebo": 20, "Drug": 20}


def test_declared_missing_values_are_missing(tmp_path):
    frame = pd.DataFrame({"age": [30, 998, 999, -1], "arm": [1, 9, 2, 2], "ward": list("abxx")})
    ranges = {"age": [{"lo": 998, "hi": 999}, -1], "arm": [9], "ward": ["x"]}
    labels = {"arm": ARMS["arm"] | {9: "Refused"}}
    pyreadstat.write_sav(frame, tmp_path / "a", missing_ranges=ranges, variable_value_labels=labels)
    assert read_table(tmp_path / "a").rows() == [
        (30, "Placebo", "a"),
        (None, None, "b"),
        *[(None, "Drug", None)] * 2,
    ]
    frame = pd.DataFrame({"age": [30, "a", "z"]})
    pyreadstat.write_dta(frame, tmp_path / "b", missing_user_values={"age": ["a", "z"]})
    assert read_table(tmp_path / "b", "age")["age"].to_list() == [30, None, None]


@pytest.mark.parametrize(
    ("values", "labels", "code"),
    [
        ([*AGES, 999], {999: "Refused"}, 999),
        ([*AGES, 101, 99], {99: "Unknown"}, 99),
        ([1, 2, 3, 995], {995: "Not asked"}, 995),
        ([0, 1, 2, -1], {-1: "Not asked"}, -1),
        ([1, 2, 3, 9], {1: "Low", 2: "Middling", 3: "High", 9: "Unknown"}, 9),
        (range(11), {0: "No pain", 9: "Severe", 10: "Worst"}, None),
        (range(-2, 3), dict.fromkeys(range(-2, 3), "An opinion"), None),
        ([*AGES, 90], {90: "90 or older"}, None),
    ],
)
def test_a_labelled_code_apart_from_the_values_is_asked_about(tmp_path, values, labels, code):
    frame, path = pd.DataFrame({"x": values}), tmp_path / "trial.dta"
    pyreadstat.write_dta(frame, path, variable_value_labels={"x": labels})
    if code is not None:
        with pytest.raises(InvalidInput, match=f"{labels[code]!r}.*`missing='x={code}'`"):
            read_table(path, "x")
        assert read_table(path, "x", missing=code)["x"].null_count() == 1
    assert read_table(path, "x", not_missing=code)["x"].to_list() == list(values)


@pytest.mark.parametrize("kind", ["dta", "sav", "xpt"])
def test_dates_and_times(tmp_path, kind):
    row = date(1955, 3, 4), datetime(2020, 1, 2, 3, 4, 5)
    WRITERS[kind](pl.DataFrame({"born": [row[0]], "seen": [row[1]]}), tmp_path / "trial")
    assert read_table(tmp_path / "trial", ["born", "seen"]).row(0) == row


def test_statas_months_quarters_and_weeks_are_dates_as_in_pandas(tmp_path):
    units = {unit: unit for unit in ("td", "tw", "tm", "tq", "th")}
    days = pd.to_datetime(["1955-11-20", "2020-08-02"])
    pd.DataFrame(dict.fromkeys(units, days)).to_stata(tmp_path / "a.dta", convert_dates=units)
    expected = pd.read_stata(tmp_path / "a.dta")
    found = read_table(tmp_path / "a.dta", list(units))
    assert found.to_dict(as_series=False) == {unit: list(expected[unit].dt.date) for unit in units}


@pytest.mark.parametrize(
    ("program", "form", "value"),
    [
        ("SPSS", "DTIME11", timedelta(hours=26)),
        ("SAS", "TIME8.", timedelta(hours=26)),
        ("SAS", "E8601DT19.", datetime(1960, 1, 2, 2)),
        ("SAS", "YYMMDD10.", date(1960, 1, 1) + timedelta(93600)),
        ("SAS", "BEST12.", 93600),
        ("SAS", "DAYGROUP.", 93600),
    ],
)
def test_a_display_format_says_what_a_number_is(program, form, value):
    assert as_displayed(pl.Series([93600.0]), program, form).item() == value


def test_an_old_stata_file_does_not_name_its_encoding(tmp_path):
    def saved_in(encoding, name):
        frame = pd.DataFrame({"town": [name.encode(encoding).decode("latin-1")]})
        frame.to_stata(tmp_path / "old.dta", version=114, write_index=False)
        return tmp_path / "old.dta"

    assert read_table(saved_in("cp1252", "Düsseldorf")).item() == "Düsseldorf"
    assert read_table(saved_in("cp1252", "Malmö")).item() == "Malmö"
    assert read_table(saved_in("utf-8", "Łódź")).item() == "Łódź"
    with pytest.raises(InvalidInput, match="`encoding='cp1250'`"):
        read_table(saved_in("cp1250", "Łódź"))
    assert read_table(saved_in("cp1250", "Łódź"), encoding="cp1250").item() == "Łódź"


def test_a_transport_file_of_several_tables_is_refused(tmp_path):
    pyreadstat.write_xport(TRIAL, path := tmp_path / "trial.xpt", file_format_version=5)
    path.write_bytes(path.read_bytes() + path.read_bytes()[240:])
    with pytest.raises(InvalidInput, match="several tables"):
        read_table(path, "age")
