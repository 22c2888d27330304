"""Excel workbooks."""

from datetime import date, datetime, time, timedelta

import pytest
import xlsxwriter

from fedgrove import InvalidInput
from fedgrove.tables import read_table
from tests.tables.files import AGES, HEADER, PATIENTS, counts, workbook

ROWS = [["a", 63, 1233.5, "Süd"], ["b", "?", 0, "Süd"], ["c", "41", "204,25", 2], ["d", None, 0.0]]
EXPECTED = [(63, 1233.5, "Süd"), (None, None, "Süd"), (41, 204.25, "2"), (None, None, None)]


def contents(path, **options):
    marks = ["?", "chol=0"]
    return read_table(path, ["age", "chol"], categories="ward", missing=marks, **options).rows()


def test_a_workbook_is_read_from_the_sheet_that_has_the_columns(tmp_path):
    rows = [["Ward round"], [], ["id", "Age", "chol", "ward"], *ROWS]
    assert contents(workbook(tmp_path / "a.xlsx", notes=[["age"]], data=rows)) == EXPECTED
    twice = workbook(tmp_path / "b.xlsx", old=rows[:4], new=rows)
    with pytest.raises(InvalidInput, match="`sheet` from 'Sheet', 'old', 'new'"):
        contents(twice)
    assert contents(twice, sheet="NEW") == EXPECTED
    with pytest.raises(InvalidInput, match="no sheet 'newer'"):
        contents(twice, sheet="newer")


def test_a_table_may_begin_anywhere_and_rows_keep_the_sheets_numbers(tmp_path):
    rows = [[], [], *([None, None, *row] for row in [["id", "age", "chol", "ward"], *ROWS])]
    assert contents(workbook(tmp_path / "a.xlsx", data=rows)) == EXPECTED
    with pytest.raises(InvalidInput, match=r"Row 5, column 'age': '\?'"):
        read_table(tmp_path / "a.xlsx", "age")
    path = workbook(tmp_path / "b.xlsx", data=rows[3:])
    assert contents(path, names=["id", "age", "chol", "ward"]) == EXPECTED
    with pytest.raises(InvalidInput, match="Row 1 has 4 cells for 3 columns"):
        contents(path, names=["age", "chol", "ward"])


def test_each_row_of_a_merged_range_has_its_value(tmp_path):
    rows = [["Title"], HEADER, *([n, age, "a" if n <= 20 else "b"] for n, age, _ in PATIENTS)]
    path = workbook(tmp_path / "a.xlsx", ["A1:C1", "C3:C22", "C23:C42"], data=rows)
    table = read_table(path, "age", categories="ward")
    assert (counts(table["ward"]), table["age"].to_list()) == ({"a": 20, "b": 20}, AGES)


def test_a_cell_merged_across_columns_is_only_in_the_first(tmp_path):
    path = workbook(
        tmp_path / "a.xlsx", ["B2:C2"], data=[["id", "high", "low"], [1, 140], [2, 120, 80]]
    )
    assert read_table(path, ["high", "low"]).rows() == [(140, None), (120, 80)]


def test_a_record_or_a_header_that_is_two_rows_tall_counts_once(tmp_path):
    merged = [f"{column}{row}:{column}{row + 1}" for column in "ABC" for row in (1, 3)]
    path = workbook(tmp_path / "a.xlsx", merged, data=[HEADER, [], PATIENTS[0], [], PATIENTS[1]])
    assert read_table(path, "age")["age"].to_list() == [30, 31]


def test_dates_times_and_durations(tmp_path):
    rows = [
        [date(2020, 1, 2), datetime(2020, 1, 2, 3, 4), timedelta(hours=26), time(8, 30), True],
        ["31.01.2020", datetime(2020, 1, 3), timedelta(hours=1), None, False],
    ]
    assert read_table(workbook(tmp_path / "a.xlsx", data=[list("abcde"), *rows])).rows() == [
        (*rows[0][:3], timedelta(hours=8.5), 1),
        (date(2020, 1, 31), *rows[1][1:]),
    ]


@pytest.mark.parametrize("cell", ["#DIV/0!", date(2020, 1, 2), "=1+1"])
def test_errors_stray_dates_and_uncalculated_formulas_are_named(tmp_path, cell):
    path = workbook(tmp_path / "a.xlsx", data=[["age", "chol", "ward"], [1, 2], [3, cell]])
    with pytest.raises(InvalidInput, match="Row 3, column 'chol'"):
        contents(path)
    assert read_table(path, "age")["age"].to_list() == [1, 3]


def test_the_zero_that_stands_in_for_a_formulas_result_is_not_a_value(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["known", "unknown"])
        sheet.write_formula(1, 0, "=1+1", value=2)
        sheet.write_formula(1, 1, "=1+1")
    assert read_table(path, "known").item() == 2
    with pytest.raises(InvalidInput, match=r"Row 2, column 'unknown'.*without its result"):
        read_table(path, "unknown")


def test_a_damaged_workbook_is_named(tmp_path, saved):
    whole = workbook(tmp_path / "a.xlsx", data=[HEADER, *PATIENTS]).read_bytes()
    for content in (whole[:-100], whole.replace(b"workbook.xml", b"workbooc.xml")):
        with pytest.raises(InvalidInput, match=r"damaged|cannot be read as a workbook"):
            read_table(saved(content), "age")
