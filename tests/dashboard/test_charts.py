"""The scales of charts, and how quantities read."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedgrove_api.dashboard import wording
from fedgrove_api.dashboard.charts import Axis


@given(st.lists(st.floats(-1e300, 1e300), min_size=1, max_size=4))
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
