"""The scales of charts, what their sampling keeps, and how quantities read."""

import math
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedgrove_api.dashboard import wording
from fedgrove_api.dashboard.charts import Axis, thinned
from fedgrove_api.dashboard.rounds import attachment
from fedgrove_api.dashboard.trends import LeafLine, RoundRange, Trend, metric_chart
from fedgrove_backend.federation import spans
from fedgrove_backend.federation.spans import Key, Span, Summary, Timing
from fedgrove_schema.metrics import numbers_in
from fedgrove_schema.names import visible

FINITE = st.floats(allow_nan=False, allow_infinity=False)
VALUES = FINITE | st.floats(0, 1) | st.just(math.nan)
#: One metric's values, by round and then by leaf.
RUNS = st.dictionaries(
    st.integers(1, 70), st.dictionaries(st.integers(0, 2), VALUES, min_size=1), min_size=1
)


@given(st.lists(FINITE, min_size=1, max_size=4))
def test_an_axis_holds_its_values_and_has_a_few_distinct_labels(values):
    axis = Axis.over(values)
    assert all(0 <= axis.at(value) <= 100 for value in values)
    assert 2 <= len({tick.label for tick in axis.ticks}) == len(axis.ticks) <= 8


@given(st.integers(1, 10**6), st.integers(0, 10**6))
def test_rounds_are_marked_at_whole_numbers_within_the_run(first, more):
    ticks = Axis.of_rounds(first, first + more).ticks
    assert 1 <= len(ticks) <= 7
    assert all(first <= int(tick.label.replace(",", "")) <= first + more for tick in ticks)


@pytest.mark.parametrize(
    ("seconds", "text"),
    [
        (0, "0 s"),
        (0.0123, "12.3 ms"),
        (0.9999, "1 s"),
        (59.99, "1 min"),
        (3601, "1 h"),
        (5400, "1 h 30 min"),
        (604800, "7 d"),
    ],
)
def test_durations(seconds, text):
    assert wording.duration(seconds) == text


def summarised(run):
    """Return the spans of every size for these rounds, each having been stored and read."""
    known = {
        Key(1, 1, at - 1): Span(Timing(at, [at % 7]), {"m": Summary.of_round(at, values)}, False)
        for at, values in run.items()
    }
    for key in spans.enclosing(known):
        stored = (known[part] for part in key.parts() if part in known)
        known[key] = Span.of_parts(
            [
                span._replace(metrics={"m": Summary.decode(span.metrics["m"].encode())})
                for span in stored
            ]
        )
    return known


@given(RUNS)
def test_a_span_keeps_its_extremes_and_all_that_is_not_finite_or_missing(run):
    for (_, size, position), span in summarised(run).items():
        rounds = {at: run[at] for at in sorted(run) if (at - 1) // size == position}
        every = [(value, at, leaf) for at in rounds for leaf, value in rounds[at].items()]
        finite = [each for each in every if not math.isnan(each[0])]
        diverged = [each for each in every if math.isnan(each[0])]
        found = span.metrics["m"]
        assert found.lowest == min(finite, default=None)
        assert found.highest == max(finite, default=None)
        assert found.diverged_rounds == len({at for _, at, _ in diverged})
        assert found.first_diverged == min((at for _, at, _ in diverged), default=None)
        assert found.diverged == sum({1 << leaf for *_, leaf in diverged})
        always = [leaf for leaf in range(3) if all(leaf in each for each in rounds.values())]
        assert found.always == sum(1 << leaf for leaf in always)
        assert math.isnan(found.last_mean) == any(map(math.isnan, rounds[max(rounds)].values()))
        assert span.slowest.phases_s == [max(at % 7 for at in rounds)]


@given(RUNS, st.sampled_from([1, 4, 16]))
def test_a_chart_marks_each_column_that_is_not_finite_and_spans_every_value(run, size):
    known = summarised(run)
    columns = [known[key].metrics["m"] for key in sorted(known) if key.size == size]
    latest, whole = (known[key].metrics["m"] for key in (Key(1, 1, max(run) - 1), max(known)))
    line = LeafLine("a", "c0", {at: values[0] for at, values in run.items() if 0 in values})
    chart = metric_chart(Trend("m", columns, latest, whole, [line], "abc"), RoundRange(1, 70, size))
    diverged = {at for at, values in run.items() if any(map(math.isnan, values.values()))}
    marked = {(each.round - 1) // size for each in chart.columns if each.flag == "diverged"}
    assert marked == {(at - 1) // size for at in diverged}
    assert (chart.latest == "not finite") == (max(run) in diverged)
    values = [v for each in run.values() for v in each.values() if not math.isnan(v)]
    assert all(0 <= chart.y.at(value) <= 100 for value in values)


@given(st.dictionaries(st.integers(1, 40), VALUES))
def test_a_thinned_line_keeps_each_columns_extremes_and_gaps(series):
    def outline(points, position):
        values = [value for at, value in points.items() if (at - 1) // 16 == position]
        finite = [value for value in values if not math.isnan(value)]
        return min(finite, default=None), max(finite, default=None), len(finite) < len(values)

    kept = thinned(series, 16)
    assert len(kept) <= 12
    assert all(outline(kept, position) == outline(series, position) for position in range(3))


@given(st.lists(FINITE | st.integers(-(10**25), 10**25), max_size=4), st.integers(0, 17))
def test_numbers_that_differ_read_differently(values, digit):
    near = [value * (1 - 10.0**-digit) for value in values]
    near += [math.nextafter(value, 0) for value in values] + [value // 1 + 1 for value in values]
    write = wording.numbers(values + near)
    assert len({write(value) for value in values + near}) == len({*values, *near})
    for value in values:
        assert float(write(value).replace(",", "")) == pytest.approx(value, rel=1e-5, abs=0)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (20240128.0, "20,240,128"),
        (20240114.5, "20,240,114.5"),
        (0.99996, "0.99996"),
        (0.9999996, "0.9999996"),
        (999999.7, "999,999.7"),
        (3.0000000000000004, "3"),
        (1 / 3, "0.333333"),
        (1e-9, "1e-09"),
        (-math.inf, "not finite"),
    ],
)
def test_a_number_on_its_own(value, text):
    assert wording.number(value) == text


def test_every_number_of_a_report_has_a_name_of_its_own():
    report = {"f1": [[1], {"x": 2}], "a.b": 3, "a": {"b": 4}, " a": 5, "flag": True, "note": "x"}
    found = dict(numbers_in(report))
    assert found == {"a.b": 3, "a.b #2": 4, "␣a": 5, "f1[1].x": 2, "f1[0][0]": 1}
    odd = dict(numbers_in([None, math.inf, 10**400, "NaN"]))
    assert [math.isnan(value) for value in odd.values()] == [True] * 4
    long = dict(numbers_in({"x" * 5000 + end: 1 for end in "ab"}))
    assert [len(name) <= 300 for name in long] == [True, True]


@given(st.sets(st.text(' "\\a\t\xa0\u0301\xe1', max_size=4)))
def test_names_that_differ_look_different(names):
    shown = {visible(name) for name in names}
    assert len(shown) == len(names)
    assert all(text.isprintable() and text == text.strip() for text in shown)


@given(st.text())
def test_any_name_makes_a_plain_header(name):
    header = attachment(name, "run-1.npz")
    assert re.fullmatch(r"attachment; filename=\"[-.\w]+\"; filename\*=UTF-8''[-.%\w]+", header)
    assert header.isascii()
