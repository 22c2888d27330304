"""How `fedgrove describe` reads a site's file."""

import datetime
import math

import numpy as np
import openpyxl
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedgrove import InvalidInput
from fedgrove.analytics.labels import label, label_counts
from fedgrove.tables.cells import parse
from fedgrove.tables.files import ReadOptions, read

CLEAN = "id,age,chol,ward\na,63,1233.5,Süd\nb,?,0,Süd\nc,41,204.25,2\nd,,0.0,\n"
EXPECTED = {"age": ([41, 63], 2), "chol": ([204.25, 1233.5], 2), "ward": ({"Süd": 2, "2": 1}, 1)}
ROWS = [["a", 63, 1233.5, "Süd"], ["b", "?", 0, "Süd"], ["c", "41", 204.25, 2], ["d", None, 0.0]]


def contents(path, **form):
    table = read(path, ["age", "chol"], ["ward"], ["?", "CHOL=0"], ReadOptions(**form))
    found = {n: (sorted(table[n].compressed()), table[n].mask.sum()) for n in ("age", "chol")}
    return found | {"ward": label_counts("ward", table["ward"])}


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        (tmp_path / "site.csv").write_bytes(text.encode(encoding))
        return tmp_path / "site.csv"

    return save


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ";").replace(".", ",").replace("1233", "1.233"),
        CLEAN.replace("1233.5", '"1,233.50"'),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " | "),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",\n,,,,\n\n"),
        CLEAN.replace("age,chol", '" Age ", CHOL'),
        CLEAN.replace("?", "NA").replace(",2\n", ",2.0\n"),
        CLEAN.replace("c,41", "ID,Age,chol,ward\nc,41"),
        f"sep=,\nAge\nExported today, by hand\n\n{CLEAN}",
    ],
)
def test_a_csv_file_gives_the_same_values_however_it_was_saved(saved, text):
    assert contents(saved(text)) == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_encodings(saved, encoding):
    assert contents(saved(CLEAN, encoding)) == EXPECTED


@given(st.text(st.characters(categories=["L", "S", "N"]), min_size=1, max_size=6))
def test_utf_8_is_never_taken_for_another_encoding(tmp_path_factory, name):
    path = tmp_path_factory.getbasetemp() / "names.csv"
    path.write_text(f'ward\n"<{name}>"\n', "utf-8")
    assert read(path, [], ["ward"]) == {"ward": [label(f"<{name}>")]}


def test_a_file_without_a_header_takes_names(saved):
    path = saved(CLEAN.partition("\n")[2])
    assert contents(path, names=["id", "age", "chol", "ward"]) == EXPECTED
    with pytest.raises(InvalidInput, match=r"no column 'age'.*--names"):
        contents(path)
    with pytest.raises(InvalidInput, match="Row 1 has 4 cells for 3 columns"):
        contents(path, names=["age", "chol", "ward"])


def test_a_workbook_is_read_from_the_sheet_that_has_the_columns(tmp_path):
    rows = [["Ward round"], [], ["id", "Age", "chol", "ward"], *ROWS]
    assert contents(workbook(tmp_path / "a.xlsx", notes=[["age"]], data=rows)) == EXPECTED
    twice = workbook(tmp_path / "b.xlsx", old=rows[:4], new=rows)
    with pytest.raises(InvalidInput, match="--sheet"):
        contents(twice)
    assert contents(twice, sheet="NEW") == EXPECTED
    with pytest.raises(InvalidInput, match="Row 1 has 4 cells for 3 columns"):
        contents(workbook(tmp_path / "c.xlsx", data=ROWS), names=["age", "chol", "ward"])


@pytest.mark.parametrize("cell", ["#DIV/0!", datetime.date(2020, 1, 2), "=1+1"])
def test_a_workbooks_errors_dates_and_uncalculated_formulas_are_named(tmp_path, cell):
    path = workbook(tmp_path / "a.xlsx", data=[["age", "chol", "ward"], [1, 2], [3, cell]])
    with pytest.raises(InvalidInput, match="Row 3, column 'chol'"):
        contents(path)


def test_parquet(tmp_path):
    columns = {"Age": [63, None, 41, None], "chol": [1233.5, 0, 204.25, math.nan]}
    frame = pl.DataFrame(columns | {"ward": ["Süd", "Süd", "2", None]}, strict=False)
    frame.write_parquet(path := tmp_path / "site[1].parquet")
    assert contents(path) == EXPECTED


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("41", "4l"), "Row 4, column 'age': '4l' is not a number"),
        (CLEAN.replace("41", "inf"), "Row 4, column 'age'"),
        (CLEAN.replace("41", "1e999"), "Row 4, column 'age'"),
        (CLEAN.replace("41", "4_1"), "Row 4, column 'age'"),
        (CLEAN.replace("41", '"4,1"'), "Row 4, column 'age'.*decimal point"),
        (CLEAN.replace("204.25", "204,25"), "Row 4 has 5 cells"),
        (CLEAN.replace("41,", ""), "Row 4 has 3 cells"),
        (CLEAN.replace("b,", '"b,'), "line 3 has a stray quote"),
        (CLEAN + "Total,104,1437.75,\n", "Row 6 is a summary"),
        (CLEAN + "Total (n=4),104,1437.75,\nSource: the wards,,,\n", "Row 6 is a summary"),
        ("age\tchol\tward\n1\t1.234\ta\n", "Row 2, column 'chol'.*--decimal"),
        (CLEAN.replace("id", "age"), "more than one column 'age'"),
        ("age;chol;ward\n1;1.234;a\n", "Row 2, column 'chol'.*--decimal"),
        ('age,chol,ward\n1,"1,234",a\n', "1234 or 1.234"),
        ("", "empty"),
    ],
)
def test_what_cannot_be_read_for_certain_is_named(saved, text, cause):
    with pytest.raises(InvalidInput, match=cause):
        contents(saved(text))


def test_a_category_is_not_taken_for_a_summary_row(saved):
    table = read(saved("rating\naverage\ngood\naverage\n"), [], ["rating"])
    assert table == {"rating": ["average", "good", "average"]}


def test_the_decimal_mark_can_be_given(saved):
    path = saved("age;chol;ward\n1;1.234;a\n")
    assert contents(path, decimal="comma")["chol"] == ([1234], 0)
    assert contents(path, decimal="point")["chol"] == ([1.234], 0)


def test_a_file_of_one_column_may_have_decimal_commas(saved):
    assert read(saved("dose\n1,5\n2,25\n"), ["dose"])["dose"].tolist() == [1.5, 2.25]


def test_a_mark_matches_its_number_with_a_decimal_comma_and_in_single_precision(saved, tmp_path):
    pl.DataFrame({"a": pl.Series([-99.9, 1.1], dtype=pl.Float32)}).write_parquet(tmp_path / "p")
    for path in (saved("a;b\n-99,90;x\n1,1;y\n"), tmp_path / "p"):
        assert read(path, ["a"], missing=["-99,9"])["a"].tolist() == [1.1, None]


def test_a_mark_for_a_misspelt_column_is_an_error(saved):
    with pytest.raises(InvalidInput, match="--missing names 'chlo'"):
        read(saved(CLEAN), ["chol"], missing=["chlo=0"])


def test_huge_integers_keep_every_digit(saved):
    values = read(saved(f"ns\n{2**62 + 1}\nNA\n"), ["ns"])["ns"].compressed()
    np.testing.assert_array_equal(values, np.array([2**62 + 1]), strict=True)


@given(st.floats(allow_nan=False, allow_infinity=False), st.sampled_from(["", ".17e", ",.4f"]))
def test_a_number_is_read_as_python_reads_it_in_either_notation(number, style):
    text = format(number, style)
    expected = float(text.replace(",", ""))
    assert parse(text, "point") == expected
    assert parse(text.translate(str.maketrans(".,", ",.")), "comma") == expected
