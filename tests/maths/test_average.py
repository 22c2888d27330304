"""`average` against exact fractions."""

from fractions import Fraction

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from fedgrove_aggregation.operations.means import average

WEIGHTS = st.lists(st.integers(1, 10**6) | st.floats(1e-30, 1e30), min_size=1, max_size=6)
FLOATS = st.sampled_from(["f2", "f4", "f8"])
INTEGERS = st.sampled_from(["?", "i1", "u1", "i2", "i4", "u4", "i8", "u8"])


def column(data, dtype, count):
    finite = {"allow_nan": False, "allow_infinity": False} if dtype[0] == "f" else None
    return data.draw(arrays.arrays(dtype, (count, 1), elements=finite))


def exact_mean(values, weights):
    pairs = zip(values[:, 0].tolist(), map(Fraction, weights), strict=True)
    return sum(Fraction(value) * weight for value, weight in pairs) / sum(map(Fraction, weights))


def combined(values, weights):
    return average(values, np.array(weights, float)).astype(values.dtype)[0]


@given(st.data(), FLOATS, WEIGHTS)
def test_a_float_is_rounded_once(data, dtype, weights):
    values = column(data, dtype, len(weights))
    exact, kind = exact_mean(values, weights), np.finfo(dtype)
    rounding = abs(exact) * Fraction(float(kind.eps)) / 2 + 32 * Fraction(
        float(kind.smallest_subnormal)
    )
    accumulation = exact_mean(np.abs(values), weights) / 2**49
    assert abs(Fraction(combined(values, weights).item()) - exact) <= rounding + accumulation


@given(st.data(), INTEGERS, WEIGHTS)
def test_an_integer_is_the_nearest(data, dtype, weights):
    values = column(data, dtype, len(weights))
    scale = int(values.max()) - int(values.min()) if dtype[-1] == "8" else 2**32
    error = abs(int(combined(values, weights)) - exact_mean(values, weights))
    assert error <= Fraction(1, 2) + Fraction(scale + 1, 2**49)


@given(st.data(), FLOATS | INTEGERS, WEIGHTS)
def test_an_agreed_value_comes_back_unchanged(data, dtype, weights):
    value = column(data, dtype, 1)
    assert combined(value.repeat(len(weights), axis=0), weights).tobytes() == value.tobytes()
