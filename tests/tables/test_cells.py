"""Numbers, dates, durations and categories, as they are written in a file."""

import csv
from datetime import UTC, date, datetime, timedelta

import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedgrove import InvalidInput
from fedgrove.tables import read_table
from fedgrove.tables.columns import numerals
from tests.tables.files import counts, text


@pytest.fixture
def column(saved):
    """Return a function that saves cells as the column `x`, and reads them."""

    def read(cells, kind="columns", separator=";", style=None, **options):
        rows = [["id", "x"], *([f"p{n}", cell] for n, cell in enumerate(cells))]
        path = saved(text(rows, separator, **style or {}))
        return read_table(path, **{"columns": [], kind: "x"}, **options)["x"]

    return read


NOON = datetime(2020, 1, 31, 12, 30)


@pytest.mark.parametrize(
    ("cells", "options", "values"),
    [
        ([str(2**62 + 1), "NA", "n/a", "#N/A", "\\N"], {}, [2**62 + 1, None, None, None, None]),
        (["TRUE", "false", "\u22123"], {}, [1, 0, -3]),
        (["1.234", "2,5"], {}, [1234, 2.5]),
        (["1.234", "2.5"], {}, [1.234, 2.5]),
        (["1.234"], {"decimal": "comma"}, [1234]),
        (["1.234"], {"separator": ","}, [1.234]),
        (["1'234.5", "1\u202f234"], {}, [1234.5, 1234]),
        (["-99,90", "1,1"], {"missing": "-99,9"}, [None, 1.1]),
        (["60", ">=90", "95"], {"missing": ">=90"}, [60, None, 95]),
        (["60", ">=90", "<=5"], {"missing": ["x=>=90", "<=5"]}, [60, None, None]),
        (["60", "0", "Unknown"], {"missing": {"X": [0, "unknown"], "id": 60}}, [60, None, None]),
        (["2020-01-31", "2020/1/31", "31.01.2020", "31JAN2020"], {}, [NOON.date()] * 4),
        (["31-Jan-2020", "31 January 2020", "Jan 31, 2020"], {}, [NOON.date()] * 3),
        (["01/02/2020", "31/01/2020"], {}, [date(2020, 2, 1), NOON.date()]),
        (["01/02/2020", "1/31/2020"], {}, [date(2020, 1, 2), NOON.date()]),
        (["01/02/20"], {"date_format": "%d/%m/%y"}, [date(2020, 2, 1)]),
        (["20200131"], {"date_format": "%Y%m%d"}, [NOON.date()]),
        (["2020-01-31", "1900-01-01"], {"missing": "1900-01-01"}, [NOON.date(), None]),
        (["2020-01-31 12:30", "2020-01-31T12:30:00.000", "31JAN2020:12:30:00"], {}, [NOON] * 3),
        (["1/31/2020 12:30 PM", "1/31/2020"], {}, [NOON, datetime(2020, 1, 31)]),
        (
            ["2020-01-31T12:30:00Z", "2020-01-31 13:30:00+01:00", "2020-01-31T07:30:00.0-0500"],
            {},
            [NOON.replace(tzinfo=UTC)] * 3,
        ),
        (["1 days 02:00:00", "1 day, 2:00:00", "26:00:00"], {}, [timedelta(hours=26)] * 3),
        (["-1 days +23:00:00", "-1:00:00"], {}, [timedelta(hours=-1)] * 2),
        (["3 days", "0:00:01.5"], {}, [timedelta(3), timedelta(seconds=1.5)]),
        (["75:30"], {"date_format": "%M:%S"}, [timedelta(minutes=75.5)]),
        (["8:30 PM", "12:00:30am"], {}, [timedelta(hours=20.5), timedelta(seconds=30)]),
        (["2020-01-31 12:30:00 UTC"], {}, [NOON.replace(tzinfo=UTC)]),
        (["31/01/20 12:30:00.0"], {"date_format": "%d/%m/%y %H:%M:%S.%f"}, [NOON]),
        (["2020-01-31 12:30", "2020-01-31 0:00"], {"missing": "2020-01-31 00:00"}, [NOON, None]),
        (["08:30"], {"date_format": ["%d/%m/%Y", "%H:%M"]}, [timedelta(hours=8.5)]),
    ],
)
def test_values(column, cells, options, values):
    assert column(cells, **options).to_list() == values


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        *((["1", slip], f"Row 3, column 'x': '{slip}' is not a number") for slip in ("4l", "4_1")),
        (["1", "inf"], "Row 3, column 'x'"),
        (["1", "1e999"], "Row 3, column 'x'"),
        (["2020-01-31", "1", "2"], "Row 2, column 'x': '2020-01-31' is not a number"),
        (["1.5", "4,1"], "Row 3, column 'x'.*decimal point"),
        (["1,234"], "Row 2, column 'x'.*1234 or 1.234.*`decimal='point'`"),
        (["1", "1.234"], "Row 3, column 'x'.*`decimal='comma'`"),
        (["01/02/2020"], "its day or its month; give `date_format='%d/%m/%Y'`"),
        (["13/01/2020", "01/13/2020"], "Row 3, column 'x': '01/13/2020' is not a date"),
        (["2020-01-31", "2020-02-30"], "Row 3, column 'x': '2020-02-30' is not a date"),
        (["31/01/2020", "31/01/20"], "Row 3, column 'x'.*no century"),
        (["2020-01-31 12:00", "2020-01-31 12:00Z"], "Only some times"),
        (["08:30"], "hours and minutes, or minutes and seconds"),
    ],
)
def test_what_cannot_be_read_for_certain_is_named(column, cells, cause):
    with pytest.raises(InvalidInput, match=cause):
        column(cells)


def test_one_column_shows_how_another_is_written_and_must_not_contradict_it(saved):
    path = saved("a;b;c;d\n1.234;2,5;01/02/2020;31/01/2020\n")
    assert read_table(path, list("abcd")).row(0)[::2] == (1234, date(2020, 2, 1))
    with pytest.raises(InvalidInput, match=r"Row 2, column 'a'.*decimal point"):
        read_table(saved('a,b\n"4,1",2.5\n'), ["a", "b"])


def test_a_file_of_one_column_may_have_decimal_commas(saved):
    assert read_table(saved("dose\n1,5\n2,25\n"), "dose")["dose"].to_list() == [1.5, 2.25]


@pytest.mark.parametrize(
    ("cells", "options", "found"),
    [
        ([0] * 20 + [1] * 10 + ["NA"] * 10, {}, {"0": 20, "1": 10, None: 10}),
        ([0, 1, "NA"], {"style": {"quoting": csv.QUOTE_ALL}}, {"0": 1, "1": 1, None: 1}),
        (["F", "M", "NA", "NaN", "NULL"], {}, {"F": 1, "M": 1, None: 3}),
        (["None", "N/A", "Na"], {}, {"None": 1, "N/A": 1, "Na": 1}),
        (["EU", "NA"], {"not_missing": "x=NA"}, {"EU": 1, "NA": 1}),
        (["EU", "NA"], {"missing": "NA"}, {"EU": 1, None: 1}),
        (["008.0", "038.0", "250", "250.0"], {}, {"008.0": 1, "038.0": 1, "250": 1, "250.0": 1}),
        (["250.0", "250.00", "401.9"], {}, {"250.0": 1, "250.00": 1, "401.9": 1}),
        (["250.0", "401.0"], {}, {"250.0": 1, "401.0": 1}),
        (["250.0", "401.0", ""], {}, {"250": 1, "401": 1, None: 1}),
        (["1.0", "2.0", ".a"], {}, {"1": 1, "2": 1, None: 1}),
        (["1,5", "2"], {"decimal": "comma"}, {"1.5": 1, "2": 1}),
        (["a", " a ", "9.0", "?"], {"missing": [9, "?"]}, {"a": 2, None: 2}),
    ],
)
def test_categories(column, cells, options, found):
    assert counts(column(cells, "categories", **options)) == found


def test_na_is_asked_about_where_it_could_be_a_name(column):
    for cells, style in (["DE", "NA"], {}), (["Europe", "NA"], {"quoting": csv.QUOTE_STRINGS}):
        with pytest.raises(InvalidInput, match="`missing='x=NA'` or `not_missing='x=NA'`"):
            column(cells, "categories", style=style)


@pytest.mark.parametrize("zone", [None, "Europe/Paris"])
def test_what_pandas_and_polars_write_of_one_time_is_the_same(tmp_path, zone):
    moment = pd.Timestamp(NOON, tz=zone)
    pd.DataFrame({"x": [moment]}).to_csv(tmp_path / "pandas.csv")
    pl.DataFrame({"x": [moment.to_pydatetime()]}).write_csv(tmp_path / "polars.csv")
    first, second = (read_table(path, [], categories="x")["x"] for path in tmp_path.iterdir())
    assert counts(first) == counts(second)
    assert [read_table(path, "x").item() for path in tmp_path.iterdir()] == [moment] * 2


@given(st.floats(allow_nan=False, allow_infinity=False), st.sampled_from(["", ".17e", ",.4f"]))
def test_a_number_is_read_as_python_reads_it_in_either_notation(number, style):
    written = format(number, style)
    expected = float(written.replace(",", ""))
    assert numerals.parse(pl.Series([written]), "point").item() == expected
    swapped = pl.Series([written.translate(str.maketrans(".,", ",."))])
    assert numerals.parse(swapped, "comma").item() == expected


@given(
    st.lists(st.datetimes(datetime(1000, 1, 1)), min_size=1, max_size=5),
    st.lists(st.timedeltas(timedelta(-99999), timedelta(99999)), min_size=5, max_size=5),
    st.sampled_from([str, lambda duration: str(pd.Timedelta(duration))]),
)
def test_times_and_durations_are_read_as_python_and_pandas_write_them(
    tmp_path_factory, moments, durations, written
):
    rows = list(zip(moments, durations, strict=False))
    path = tmp_path_factory.getbasetemp() / "times.csv"
    path.write_text(text([["at", "took"], *([at, written(took)] for at, took in rows)]))
    assert read_table(path, ["at", "took"]).rows() == rows
