"""Rows of totals, means and notes are refused, and records that resemble them are not."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedgrove import InvalidInput
from fedgrove.tables import read_table
from tests.tables.files import AGES, HEADER, PATIENTS, text, workbook

CODED = [[f"P{number:03}", age, ward] for number, age, ward in PATIENTS]
NAMED = [[f"Ada {chr(65 + n % 26)}{'ae'[n // 26]}", age, ward] for n, age, ward in PATIENTS]


def halves(rows, first, second):
    return [*rows[:20], first, *rows[20:], second]


def cases(rows):
    """Yield tables with summaries, and those rows' numbers."""
    yield [*rows, ["Total", 1980, None], ["Count", 40, None]], [42, 43]
    yield [*rows, ["Anzahl", 40, None], ["Summe", 1980, None]], [42, 43]
    yield [*rows, [None, 1980, None]], [42]
    yield [*rows, [None, 49.5, None]], [42]
    yield [*rows, ["Mean", 49.5, None], ["SD", 11.69, None]], [42, 43]
    yield [*rows, ["Mittelwert", 49.5, None], ["Streuung", 11.7, None]], [42, 43]
    for word in ("Gesamt", "Totaal", "All", "Итого", "合計", "Σ"):
        yield [*rows, [word, 1980, None]], [42]
    yield [*rows, ["Gesamt", 1980, "alle"]], [42]
    yield [*rows, [], ["Summe", 1980, None], ["Source: the wards' own lists", None, None]], [43, 44]
    yield [*rows, ["Total", 1234, None]], [42]
    yield [["Gesamt", 1980, None], *rows], [2]
    yield [[None, 1980, None], *rows], [2]
    yield [["Moyenne", 49.5, None], *rows], [2]
    yield halves(rows, ["Zwischensumme", 790, None], ["Zwischensumme", 1190, None]), [22, 43]
    yield halves(rows, [None, 790, None], [None, 1190, None]), [22, 43]
    yield halves(rows, [None, 790, "a"], [None, 1190, "b"]), [22, 43]
    yield halves(rows, ["Snitt", 39.5, None], ["Snitt", 59.5, None]), [22, 43]
    yield (
        [*halves(rows, ["Nord", 790, None], ["Süd", 1190, None]), ["Alle", 1980, None]],
        [22, 43, 44],
    )
    yield [["Nord", 790, None], *rows[:20], ["Süd", 1190, None], *rows[20:]], [2, 23]


@pytest.mark.parametrize(("rows", "summaries"), [*cases(PATIENTS), *cases(CODED), *cases(NAMED)])
def test_summaries_are_named_and_can_be_skipped(saved, tmp_path, rows, summaries):
    rows = [HEADER, *rows]
    for path in (saved(text(rows)), workbook(tmp_path / "site.xlsx", data=rows)):
        for columns, categories in (["age"], []), ([], ["ward"]), (None, []):
            with pytest.raises(InvalidInput, match=f"Row {summaries[0]} looks like") as refusal:
                read_table(path, columns, categories=categories)
            assert f"skip_rows={summaries if summaries[1:] else summaries[0]}`" in str(
                refusal.value
            )
        assert read_table(path, "age", skip_rows=summaries)["age"].to_list() == AGES
        assert len(read_table(path, "age", keep_rows=summaries)) == 40 + len(summaries)


@pytest.mark.parametrize(
    "rows",
    [
        [["age"], *([age] for age in AGES), [1980]],
        [["age"], [1980], *([age] for age in AGES)],
        [["age"], *([age] for age in AGES), [49.5]],
        [["age", "dose"], *([age, age / 10] for age in AGES), [1980, 198.0]],
        [["age", "dose"], *([age, age / 10] for age in AGES), [49.5, 4.95]],
        [["name", "age"], *([f"Ada {age}", age] for age in AGES), ["Yhteensä", 1980]],
        [HEADER, *PATIENTS, [820, 1980, None]],
        [HEADER, *PATIENTS, [41, 1980, None]],
        [HEADER, *PATIENTS, ["Max", 69, None]],
        [HEADER, *PATIENTS, [None, 40, None]],
        [HEADER, *PATIENTS, [None, 40, "Count"]],
        [HEADER, *PATIENTS, [None, 1911, None]],
        [HEADER, *PATIENTS, ["N=40", 49.5, None]],
        [HEADER, *NAMED, ["N", 40, None]],
        [HEADER, *PATIENTS, [40, 1980, 40]],
        [HEADER, *NAMED, ["Total patients", 40, None]],
        [HEADER, *NAMED, ["Gesamt", 2249, None]],
        [HEADER, *NAMED, ["Ed Li", 69, "a"], ["Mittelwert", "50.0", None]],
        [["site", *HEADER], *(["North", *row] for row in NAMED), ["ALL", "ALL", 49.5, "ALL"]],
        [HEADER, *CODED, ["Total", 50, "Total"]],
        [HEADER, *PATIENTS[:3], ["Somme", 93, None]],
        [HEADER, *PATIENTS[:20], ["Ward B", None, None], *PATIENTS[20:]],
        [[None, *HEADER], *([n, *row] for n, row in enumerate(NAMED)), [40, None, 1980, None]],
        [[*HEADER, "cost"], *([*row, 2.5] for row in NAMED), ["Razem", None, None, 100]],
    ],
)
def test_summaries_in_tables_of_other_shapes(saved, rows):
    with pytest.raises(InvalidInput, match=r"Row \d+ looks like"):
        read_table(saved(text(rows)), "age")


def grouped(groups, size, summary, above=False):
    """Return rows in which each group has a summary, and those rows' numbers."""
    ages = np.random.default_rng(0).integers(18, 95, (groups, size)).tolist()
    rows = [["ward", "name", "age"]]
    for group, values in enumerate(ages):
        records = [[f"Ward {group}", f"Ada {group}-{n}", age] for n, age in enumerate(values)]
        own = [summary(f"Ward {group}", values)]
        rows += own + records if above else records + own
    first = 2 if above else size + 2
    return rows, list(range(first, len(rows) + 1, size + 1))


@pytest.mark.parametrize(("groups", "size"), [(2, 3), (10, 3), (70, 5), (4, 2000)])
@pytest.mark.parametrize("above", [False, True])
@pytest.mark.parametrize(
    "summary",
    [
        lambda ward, ages: [f"{ward} Total", None, sum(ages)],
        lambda ward, ages: [None, None, sum(ages)],
        lambda ward, ages: [ward, "Bo", sum(ages)],
    ],
)
def test_every_subtotal_is_named_at_once(saved, groups, size, above, summary):
    rows, numbers = grouped(groups, size, summary, above)
    total = ["Grand Total", None, sum(rows[number - 1][2] for number in numbers)]
    with pytest.raises(InvalidInput) as refusal:
        read_table(saved(text([*rows, total])), "age")
    assert f"`skip_rows={[*numbers, len(rows) + 1]}`" in str(refusal.value)


@pytest.mark.parametrize(("word", "statistic"), [("Count", len), ("Average", np.mean)])
def test_excels_other_subtotals(saved, word, statistic):
    rows, numbers = grouped(70, 5, lambda ward, ages: [f"{ward} {word}", None, statistic(ages)])
    with pytest.raises(InvalidInput) as refusal:
        read_table(saved(text(rows)), "age")
    assert f"`skip_rows={numbers}`" in str(refusal.value)


def test_the_rows_of_pandas_describe(tmp_path):
    frame = pd.DataFrame({"age": AGES})
    pd.concat([frame, frame.describe()]).to_csv(path := tmp_path / "site.csv")
    with pytest.raises(InvalidInput) as refusal:
        read_table(path, "age")
    assert f"`skip_rows={list(range(42, 50))}`" in str(refusal.value)


@pytest.mark.parametrize("total", [1980, 1980 + 9999])
def test_a_total_may_include_the_marks_for_missing_values_or_not(saved, total):
    path = saved(text([HEADER, ["Bo Li", 9999, "a"], *NAMED, ["Summa", total, "b"]]))
    with pytest.raises(InvalidInput, match="Row 43 looks like a summary"):
        read_table(path, "age", missing=9999)


def test_a_row_of_units_is_no_category(saved):
    with pytest.raises(InvalidInput, match="Row 2 looks like a second header"):
        read_table(saved(text([HEADER, ["code", "years", "name"], *NAMED])), [], categories="ward")


def test_the_margins_that_pandas_adds_are_found_in_any_format(tmp_path):
    frame = pd.DataFrame(PATIENTS, columns=HEADER).astype({"id": str})
    for statistic in ("sum", "mean"):
        table = frame.pivot_table("age", "id", aggfunc=statistic, margins=True)
        table.to_csv(tmp_path / "csv")
        pl.DataFrame(table.reset_index().to_dict("list")).write_parquet(tmp_path / "parquet")
        table.to_stata(tmp_path / "stata")
        for name in ("csv", "parquet", "stata"):
            with pytest.raises(InvalidInput, match=f"is the {statistic} of other rows' 'age'"):
                read_table(tmp_path / name, "age")


@pytest.mark.parametrize(
    ("position", "row"),
    [
        (60_000, ["Gesamt", 2_970_000, None]),
        (60_000, [None, 49.5, None]),
        (60_000, ["Streuung", 11.54, None]),
        (30_000, [None, 1_485_000, None]),
        (0, [None, 2_970_000, None]),
    ],
)
def test_a_summary_of_a_long_table(saved, position, row):
    rows = NAMED * 1500
    rows.insert(position, row)
    path = saved(text([HEADER, *rows]))
    with pytest.raises(InvalidInput, match=f"Row {position + 2} looks like a summary"):
        read_table(path, "age")
    assert read_table(path, "age", skip_rows=position + 2)["age"].mean() == 49.5


@pytest.mark.parametrize(
    "rows",
    [
        [HEADER, *PATIENTS, [41, 50, None]],
        [HEADER, *PATIENTS, [41, 49.5, None]],
        [HEADER, *CODED, ["P041", 49.5, "a"]],
        [HEADER, *NAMED, ["Ed Li", 50, "a"]],
        [HEADER, *PATIENTS, [None, 50, "a"]],
        [HEADER, *PATIENTS, ["A17", 40, None]],
        [HEADER, *PATIENTS, ["unknown", 33, None]],
        [["id", "age"], *([f"Q{n:02}X", n % 2] for n in range(40)), ["QXBT", 0]],
        [HEADER, [1, 52, None], *PATIENTS[1:]],
        [HEADER, *NAMED, ["P041", 50, None]],
        [HEADER, *NAMED, ["P041", None, None]],
        [HEADER, *NAMED, ["Max", 69, "a"]],
        [HEADER, ["Ada", 10, "a"], ["Bo", 20, None], ["Cy", 30, None], ["Di", 60, "b"]],
        [["age"], [1], [2], [3], [6]],
        [HEADER, ["Ada", 30, "a"], ["Bo", 40, "b"], ["Cy", 70, None]],
        [["age"], *([2**power] for power in range(30))],
        [["age"], *[[0]] * 30, [1], [0], [1]],
        [["rating", "age"], *(["good" if age % 3 else "average", age] for age in AGES)],
        [["surgery", *HEADER[1:]], *(["total" if n % 2 else "partial", *r] for n, *r in PATIENTS)],
    ],
)
def test_a_record_is_not_taken_for_a_summary(saved, rows):
    assert len(read_table(saved(text(rows)), "age")) == len(rows) - 1


def random_table(seed):
    """Return a header and records with gaps, of a random size and with a random kind of key."""
    rng = np.random.default_rng(seed)
    size, gaps = int(rng.choice([12, 40, 300])), rng.choice([0, 0.05, 0.3])
    measures = {
        "age": rng.integers(18, 95, size),
        "weight": rng.normal(75, 15, size).round(1),
        "visits": rng.poisson(2, size),
        "cost": rng.lognormal(6, 1, size).round(2),
    }
    columns = dict(list(measures.items())[: rng.integers(1, 5)])
    columns["ward"] = rng.choice(["North", "South"], size)
    cells = {
        n: [None if rng.random() < gaps else v for v in c.tolist()] for n, c in columns.items()
    }
    keys = [f"P{n}" for n in range(size)] if seed % 2 else range(1, size + 1)
    return ["id", *cells], list(zip(keys, *cells.values(), strict=True))


@settings(max_examples=60, deadline=None)
@given(st.integers(0, 10**6), st.sampled_from(["", "Yhteensä"]))
def test_random_records_pass_and_their_total_does_not(tmp_path_factory, seed, label):
    header, records = random_table(seed)
    path = tmp_path_factory.getbasetemp() / "random.csv"
    path.write_text(text([header, *records]), "utf-8")
    assert len(read_table(path, "age")) == len(records)
    sums = [round(sum(filter(None, column)), 2) for column in [*zip(*records, strict=True)][1:-1]]
    path.write_text(text([header, *records, [label, *sums, None]]), "utf-8")
    with pytest.raises(InvalidInput, match=f"Row {len(records) + 2} looks like a summary"):
        read_table(path, "age")
