"""`Plan.windows` cuts any layout into windows that hold every value once and fit their budget."""

from itertools import pairwise

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fedgrove_aggregation.operations.catalog import AVERAGE, OPERATIONS
from fedgrove_aggregation.plan import Plan
from fedgrove_aggregation.services import Method
from fedgrove_aggregation.steps import MetaStep
from fedgrove_schema.layout import Field, Layout

NAMES = st.sampled_from([*(f"layer_{n}" for n in (0, 1, 2, 9, 10, 11)), "bias", "kernel", "n"])
DTYPES = st.sampled_from(["?", "i1", "i8", "f2", "f4", "f8", "c8"]).map(np.dtype)
SHAPES = st.lists(st.integers(0, 7), max_size=3).map(tuple)
#: The rows, the slots and the budget in bytes.
SIZES = st.tuples(st.integers(1, 9), st.integers(0, 3), st.integers(1, 5000))


@st.composite
def plans(draw):
    fields, operations = [], {}
    # With few dtypes in a layout, neighbours often have the same recipe.
    dtypes = st.sampled_from(draw(st.lists(DTYPES, min_size=1, max_size=2)))
    for name in draw(st.lists(NAMES, min_size=1, unique=True)):
        operation = operations[name] = OPERATIONS[
            draw(st.sampled_from(["sum", "mean", "mean", "pooled_variance"]))
        ]
        shape = operation.shapes[0] if operation.shapes else draw(SHAPES)
        fields.append(Field(name, draw(dtypes), shape))
    return Plan([Layout(fields)], Method(operations.get)), Layout(fields)


def column_bytes(recipe, rows, slots):
    slot_bytes = 16 if recipe.dtype.kind == "c" else 8
    return rows * recipe.dtype.itemsize + recipe.result_dtype.itemsize + slots * slot_bytes


def window_bytes(window, rows, slots):
    return sum(segment.length * column_bytes(segment.recipe, rows, slots) for segment in window)


def values_in(ranges):
    return [(name, start + index) for name, start, length in ranges for index in range(length)]


def test_a_window_is_filled_to_the_last_byte_of_its_budget():
    """With two rows and a result of float32, a column takes 12 bytes."""
    layout = Layout(Field(name, np.dtype("f4"), (3,)) for name in "ab")
    windows = Plan([layout], Method(lambda _: AVERAGE)).windows(2, 0, 48)
    assert [segment.ranges for (segment,) in windows] == [[("a", 0, 3), ("b", 0, 1)], [("b", 1, 2)]]


@given(plans(), SIZES)
def test_every_value_is_in_one_window_and_in_the_results_order(planned, sizes):
    plan, layout = planned
    segments = [segment for window in plan.windows(*sizes) for segment in window]
    layers = sorted((n for n in layout.by_name if n.startswith("layer")), key=lambda n: int(n[6:]))
    order = [*layers, *sorted(layout.by_name.keys() - layers)]
    assert list(plan.result.by_name) == order
    assert values_in(each for segment in segments for each in segment.ranges) == values_in(
        (name, 0, layout.by_name[name].size) for name in order
    )
    for segment in segments:
        assert segment.length == len(values_in(segment.ranges)) > 0
        assert {layout.by_name[each.name].dtype for each in segment.ranges} == {
            segment.recipe.dtype
        }


@given(plans(), SIZES)
def test_a_window_passes_its_budget_only_by_what_cannot_be_cut(planned, sizes):
    rows, slots, budget = sizes
    for window in planned[0].windows(*sizes):
        last = window[-1]
        if last.recipe.operation.shapes:
            assert window_bytes(window[:-1], rows, slots) < budget
        elif len(window) > 1 or last.length > 1:
            assert window_bytes(window, rows, slots) <= budget


@given(plans(), SIZES)
def test_a_window_ends_only_when_the_next_column_would_not_fit(planned, sizes):
    rows, slots, budget = sizes
    for window, following in pairwise(planned[0].windows(*sizes)):
        next_column = column_bytes(following[0].recipe, rows, slots)
        assert window_bytes(window, rows, slots) + next_column > budget


@given(plans(), SIZES)
def test_neighbours_share_a_segment_unless_their_operation_takes_a_whole_field(planned, sizes):
    for window in planned[0].windows(*sizes):
        for segment in window:
            if segment.recipe.operation.shapes:
                assert [each[1:] for each in segment.ranges] == [(0, 3)]
        for first, second in pairwise(window):
            assert first.recipe != second.recipe or first.recipe.operation.shapes


@given(plans(), SIZES, st.integers(0, 50), st.integers(0, 50))
def test_columns_of_a_segment_are_traced_to_their_fields(planned, sizes, start, width):
    for segment in next(planned[0].windows(*sizes), []):
        columns = values_in(segment.ranges)[start : start + width]
        located = list(segment.locate(start, start + width))
        assert values_in(found for found, _ in located) == columns
        assert all(columns[place] == values_in([found]) for found, place in located)


@given(st.data(), st.lists(st.tuples(st.integers(1, 9), st.booleans()), min_size=1, max_size=4))
def test_leaves_that_spell_a_layout_differently_get_one_plan(data, spellings):
    layouts = [
        Layout(
            data.draw(
                st.permutations(
                    [
                        Field("count", np.dtype("i8"), (2,)),
                        Field("label", np.dtype(f"U{width}"), (2,)),
                        Field("mean", np.dtype("f4"), (2,), buffer=is_buffer),
                        Field("weight", np.dtype("f4"), (2,)),
                    ]
                )
            )
        )
        for width, is_buffer in spellings
    ]
    (window,) = Plan(layouts, Method(lambda _: AVERAGE, MetaStep(0.5))).windows(2, 0, 10**6)
    recipes = {each.name: segment.recipe for segment in window for each in segment.ranges}
    assert recipes["label"].dtype == f"U{max(width for width, _ in spellings)}"
    marked = any(is_buffer for _, is_buffer in spellings)
    stepped = [name for name, recipe in recipes.items() if recipe.stepped]
    assert stepped == (["weight"] if marked else ["mean", "weight"])
