"""Every operation against NumPy: drawn values in process, and a whole round on the real stack."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from fedgrove_aggregation.blocks import Block, Combiner
from fedgrove_aggregation.bundles import suggested_operation
from fedgrove_aggregation.operations.catalog import OPERATIONS
from fedgrove_aggregation.plan import Plan, Recipe
from fedgrove_aggregation.services import Method
from fedgrove_schema.layout import Field, Layout
from tests.support.federation import npz

REALS = ["?", "i1", "u1", "i4", "i8", "u8", "f2", "f4", "f8"]


@st.composite
def rows(draw, dtypes=REALS):
    """A row per site, with ties, constants and each type's extremes."""
    dtype = draw(st.sampled_from(dtypes))
    finite = {"allow_nan": False, "allow_infinity": False} if "f" in dtype else None
    return draw(arrays(dtype, (draw(st.sampled_from([1, 2, 3, 4, 7, 40])), 3), elements=finite))


def combine(name, values, weights=None):
    """Return the result and, by reason, the columns that are refused."""
    recipe = Recipe(values.dtype, OPERATIONS[name])
    result = np.empty(1 if name == "pooled_variance" else values.shape[1], recipe.result_dtype)
    weights = np.ones(len(values)) if weights is None else weights
    return result, dict(Combiner(weights).combine(recipe, Block(values, result)))


def exactly(values):
    return [[Fraction(value) for value in column] for column in values.T.tolist()]


def assert_rounded(result, expected, terms):
    """Allow one rounding to the result's type, and one to float64 for each step of the sum."""
    own = np.finfo(result.dtype)
    allowed = abs(expected) * Fraction(float(own.eps))
    allowed += (len(terms) + 2) * sum(map(abs, terms)) / 2**53
    allowed += 256 * Fraction(float(own.smallest_subnormal))
    assert abs(Fraction(float(result)) - expected) <= allowed


@given(rows(["?", "i1", "u1", "i4", "i8", "u8"]))
def test_a_sum_of_integers_is_exact_or_refused(values):
    result, refused = combine("sum", values)
    assert result.dtype == (np.uint64 if values.dtype.kind == "u" else np.int64)
    limits = np.iinfo(result.dtype)
    for index, total in enumerate(map(sum, exactly(values))):
        fits = limits.min <= total <= limits.max
        assert fits != refused.get("overflow", [False] * 3)[index]
        assert not fits or int(result[index]) == total


@given(rows(["f2", "f4", "f8"]))
def test_a_sum_of_floats_is_numpys_in_double_precision_or_refused(values):
    result, refused = combine("sum", values)
    with np.errstate(all="ignore"):
        expected = values.astype(np.float64).sum(axis=0)
    finite = np.isfinite(expected)
    assert (refused.get("non_finite", np.zeros(3, bool)) == ~finite).all()
    np.testing.assert_array_equal(result[finite], expected[finite], strict=True)


@given(rows(), st.sampled_from(["min", "max"]))
def test_min_and_max_are_numpys(values, name):
    result, refused = combine(name, values)
    np.testing.assert_array_equal(result, getattr(np, name)(values, axis=0), strict=True)
    assert not refused


@settings(max_examples=200)
@given(rows(), st.sampled_from(["mean", "weighted_mean", "median_of_values"]), st.data())
def test_means_and_the_median_are_right_to_rounding(values, name, data):
    weighting = st.sampled_from([0, 1, 1e-9, 312, 2.0**60])
    weights = np.sort(data.draw(arrays("f8", len(values), elements=weighting).filter(np.any)))
    result, refused = combine(name, values, weights)
    assert result.dtype == (values.dtype if values.dtype.kind == "f" else np.float64)
    assert not refused
    for found, column in zip(result, exactly(values), strict=True):
        shares = list(map(Fraction, weights)) if name == "weighted_mean" else [1] * len(column)
        if name == "median_of_values":
            ordered = sorted(column)
            column, shares = [ordered[len(column) // 2], ordered[~(len(column) // 2)]], [1, 1]
        terms = [share * value / sum(shares) for share, value in zip(shares, column, strict=True)]
        assert_rounded(found, sum(terms), terms)


@given(rows([*REALS, "U3", "S2"]))
def test_must_match_gives_what_all_sent_and_refuses_the_rest(values):
    result, refused = combine("must_match", values)
    differs = [len(set(column)) > 1 for column in values.T.tolist()]
    assert list(refused.get("must_match", [False] * 3)) == differs
    np.testing.assert_array_equal(result, values[0], strict=True)


@given(
    st.lists(st.lists(st.integers(-1000, 1000), max_size=8), min_size=1, max_size=5).filter(any),
    st.sampled_from([("f8", 0), ("i8", 0), ("i8", 10**9)]),
)
def test_pooled_variance_is_that_of_the_pooled_records(sites, form):
    dtype, offset = form
    shifted = [[record + offset for record in site] for site in sites]
    sums = np.array([[len(s), sum(s), sum(x * x for x in s)] for s in shifted], dtype)
    result, refused = combine("pooled_variance", sums)
    assert not refused
    assert result[0] == pytest.approx(np.var(np.concatenate(sites)), rel=1e-12)


def test_pooled_variance_is_never_negative_and_refuses_what_no_records_could_give():
    assert combine("pooled_variance", np.array([[3, 0.1 * 3, 0.03]]))[0].tolist() == [0]
    for impossible in ([60.0, 1400.0, 3.0], [-1.0, 0.0, 0.0], [2.0, 0.0, -8.0]):
        assert "non_finite" in combine("pooled_variance", np.array([impossible]))[1]


def test_a_round_combines_every_operation_on_every_type_and_shape(per_field):
    rng, weights = np.random.default_rng(1), [3.0, 1.0, 40.0, 7.0]
    by_numpy = {
        "sum": np.sum,
        "min": np.min,
        "max": np.max,
        "mean": np.mean,
        "weighted_mean": lambda stack, axis: np.average(stack, axis, weights),
        "median_of_values": np.median,
    }
    stacks = {
        f"{name} {dtype} {shape}": (rng.random((4, *shape)) * 100 - 1)
        .astype(int)
        .clip(0)
        .astype(dtype)
        for name in by_numpy
        for dtype in (*REALS, ">f4")
        for shape in ((), (0,), (2, 3), (40_000,))
    }
    records = [rng.normal(5, 2, n) for n in (10, 0, 300, 1)]
    sites = [
        {name: stack[site] for name, stack in stacks.items()}
        | {"labels": np.array(["ct", "mr"], f"U{2 + site}"), "wave": np.array([site * 1j])}
        | {"moments": [len(x), x.sum(), x @ x]}
        for site, x in enumerate(records)
    ]
    assigned = {name: name.split()[0] for name in stacks}
    branch = per_field(4, **assigned, labels="must_match", moments="pooled_variance", wave="sum")
    result = branch.round(*(npz(**s, weighting=w) for s, w in zip(sites, weights, strict=True)))

    assert result.pop("labels").tolist() == ["ct", "mr"]
    assert result.pop("wave").tolist() == [6j]
    assert result.pop("moments").tolist() == pytest.approx([np.var(np.concatenate(records))])
    assert result.keys() == stacks.keys()
    for name, found in result.items():
        expected = by_numpy[assigned[name]](stacks[name].astype(np.float64), axis=0)
        rounding = np.finfo(found.dtype).eps * 4 if found.dtype.kind == "f" else 0
        np.testing.assert_allclose(found.astype(np.float64), expected, rounding, strict=True)


@pytest.mark.parametrize("name", ["weighted_mean", "median_of_values"])
def test_a_400_mb_field_is_cut_into_windows_of_a_fixed_size(name):
    layout = Layout([Field("volume", np.dtype("f4"), (100_000_000,))])
    plan = Plan([layout], Method(lambda _: OPERATIONS[name]))
    lengths = [sum(s.length for s in window) for window in plan.windows(4, 0, 2**25)]
    assert sum(lengths) == 100_000_000
    assert max(lengths) * 4 * 5 <= 2**25


def test_only_the_six_suffixes_of_save_analytics_have_a_suggestion():
    names = ["a_n", "a_nan", "a_sum", "a_sumsq", "a_b_min", "a_max", "a_mean", "n", "_n", "a_N"]
    assert list(map(suggested_operation, names)) == [*["sum"] * 4, "min", "max", *[None] * 4]
