"""describe against NumPy, and against exact arithmetic, on the pooled records."""

import math
from collections import Counter
from fractions import Fraction
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from fedgrove.analytics.counting import BinCounts
from fedgrove.analytics.labels import label
from tests.analytics.sites import pooled

SHAPES = {
    "normal": lambda rng, n: rng.normal(size=n),
    "float32": lambda rng, n: rng.normal(50, 20, n).astype(np.float32),
    "ties": lambda rng, n: rng.integers(0, 4, n) / 3,
    "constant": lambda rng, n: np.full(n, 0.1 + 0.2),
    "heavy tails": lambda rng, n: rng.standard_cauchy(n) ** 9,
    "zero-inflated": lambda rng, n: rng.lognormal(size=n) * (rng.random(n) < 0.4),
    "two decimals": lambda rng, n: rng.normal(0, 5, n).round(2),
    "far from zero": lambda rng, n: 1e9 + rng.normal(0, 0.01, n),
    "small integers": lambda rng, n: rng.integers(-60, 60, n).astype(np.int8),
    "huge integers": lambda rng, n: 2**62 + rng.integers(0, 5000, n),
    "wide integers": lambda rng, n: rng.integers(-(2**62), 2**62, n),
    "tiny": lambda rng, n: rng.normal(size=n) * 1e-200,
    "vast": lambda rng, n: rng.normal(size=n) * 1e200,
}
percentiles = st.lists(st.floats(0, 100) | st.sampled_from([0, 0.5, 99.5, 100]), max_size=3).map(
    lambda drawn: sorted({50.0, *drawn})
)


@st.composite
def sites(draw, sizes):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    shape = SHAPES[draw(st.sampled_from(sorted(SHAPES)))]
    return [shape(rng, size) for size in draw(st.lists(sizes, min_size=1, max_size=4).filter(any))]


def describe(columns, *arguments, **options):
    return pooled([{"x": column} for column in columns], *arguments, **options)


def true_percentile(ordered, percentile):
    share, rank = math.modf((len(ordered) - 1) * (percentile / 100))
    low, high = (Fraction(ordered[min(int(rank) + step, len(ordered) - 1)]) for step in (0, 1))
    return low + (high - low) * Fraction(share)


def assert_moments(found, records):
    values = [Fraction(value) for value in records]
    mean, low, high = sum(values) / len(values), min(values), max(values)
    assert found.count == len(values)
    assert abs(Fraction(found.mean) - mean) <= (high - low) / 10**14 + Fraction(math.ulp(mean))
    assert (float(found.min), float(found.max)) == (float(low), float(high))
    if len(values) > 1 and found.std != math.inf:
        variance = sum((value - mean) ** 2 for value in values) / (len(values) - 1)
        slack = Fraction(found.std) / 10**9 + Fraction(5e-324) * (variance > 0)
        assert max(Fraction(found.std) - slack, 0) ** 2 <= variance
        assert variance <= (Fraction(found.std) + slack) ** 2


@settings(max_examples=150)
@given(sites(st.sampled_from([0, 1, 2, 7, 60, 300])), percentiles)
def test_exact_percentiles_are_numpys_to_the_last_bit(columns, wanted):
    records = np.concatenate(columns)
    description = describe(columns, wanted, exact=True, min_count=1)
    found = description["x"]
    assert list(found.percentiles.values()) == np.percentile(records, wanted).tolist()
    assert not any(found.errors.values())
    assert description.rounds <= 8
    assert_moments(found, records.tolist())


@settings(max_examples=150)
@given(sites(st.sampled_from([0, 10, 11, 25, 90, 1500])), percentiles)
def test_a_safe_percentile_is_within_its_bound_and_the_bound_spans_enough_records(columns, wanted):
    ordered = sorted(np.concatenate(columns).tolist())
    found = describe(columns, wanted)["x"]
    for each in wanted:
        value, error = Fraction(found.percentiles[each]), Fraction(found.errors[each])
        if error:
            assert abs(value - true_percentile(ordered, each)) <= error
        else:
            assert value == np.percentile(np.concatenate(columns), [each])[0]
        rank = (len(ordered) - 1) * each / 100
        if rank == int(rank) and 0 < rank < len(ordered) - 1:
            low, high = float(value - error), float(value + error)
            assert sum(low <= float(record) <= high for record in ordered) >= 10


@settings(max_examples=150)
@given(sites(st.sampled_from([10, 25, 90, 1500])), percentiles, st.none() | st.integers(1, 40))
def test_no_two_counts_of_any_rounds_differ_by_a_few_records(columns, wanted, bins):
    ordered, read = np.sort(np.concatenate(columns)), BinCounts.totals
    known = {0, len(ordered)}

    def overheard(asked, result):
        for stretch, totals in zip(asked.stretches, read(asked, result), strict=True):
            up_to = ordered.astype(stretch.edges.dtype).searchsorted(stretch.edges, "right")
            start, up_to = (0, up_to) if stretch.from_start else (up_to[0], up_to[1:])
            assert (start + totals == up_to)[totals >= 0].all()
            known.update([start, *up_to[totals >= 0]])
        return read(asked, result)

    with patch.object(BinCounts, "totals", overheard):
        found = describe(columns, wanted, bins=bins)["x"]
    assert np.diff(sorted(known)).min() >= 10
    for each in wanted:
        distance = Fraction(found.percentiles[each]) - true_percentile(ordered.tolist(), each)
        assert abs(distance) <= found.errors[each] or not found.errors[each]


any_column = st.sampled_from(["f8", "f4", "f2", "i8", "u8", "i4", "u1", "?", ">f8"]).flatmap(
    lambda dtype: arrays(
        dtype,
        st.integers(0, 25),
        elements={"allow_nan": False, "allow_infinity": False} if "f" in dtype else None,
    )
)


@settings(max_examples=200)
@given(st.lists(any_column, min_size=1, max_size=3), percentiles, st.booleans())
def test_any_mixture_of_types_and_extremes_is_described_truly(columns, wanted, exact):
    ordered = sorted(value + 0 for column in columns for value in column.tolist())
    found = describe(columns, wanted, exact=exact, min_count=1, bins=3)["x"]
    if not ordered:
        assert found.count == 0
        assert all(map(math.isnan, [found.mean, found.min, found.max, found.percentiles[50]]))
        return
    assert_moments(found, ordered)
    assert sum(found.histogram.counts) == len(ordered)
    for each in wanted:
        rank = int((len(ordered) - 1) * (each / 100))
        single = all(column.itemsize <= 4 for column in columns if column.size)
        rounding = max(map(abs, ordered[rank : rank + 2])) * (2e-7 if single else 5e-16) + 1e-44
        distance = abs(Fraction(found.percentiles[each]) - true_percentile(ordered, each))
        assert distance <= found.errors[each] + rounding


@settings(max_examples=60)
@given(sites(st.sampled_from([0, 10, 40, 400])), st.integers(1, 30), st.booleans())
def test_histograms_are_numpys_and_a_safe_one_has_no_thin_bin(columns, bins, exact):
    records = np.concatenate(columns).astype(np.float64)
    histogram = describe(columns, [], bins=bins, exact=exact)["x"].histogram
    assert histogram.counts == np.histogram(records, histogram.edges)[0].tolist()
    assert sum(histogram.counts) == len(records)
    assert exact or not any(0 < count < 10 for count in histogram.counts)


@settings(max_examples=60)
@given(
    st.lists(
        st.text(max_size=40).map(lambda text: label(f"<{text.casefold()}>")),
        min_size=1,
        max_size=40,
    ),
    st.integers(0, 2**32),
)
def test_categories_are_counted_over_all_sites_once_one_site_can_name_them(names, seed):
    rng = np.random.default_rng(seed)
    columns = [[names[i] for i in rng.integers(len(names), size=n)] for n in (0, 30, 200, 400)]
    found = describe(columns, categories=["x"])["x"]
    totals = Counter(name for column in columns for name in column)
    named = {name for column in columns for name, n in Counter(column).items() if n >= 10}
    assert found.counts == {name: totals[name] for name in named}
    assert found.other == sum(totals[name] for name in totals.keys() - named)


@pytest.mark.parametrize("shape", SHAPES)
def test_chunks_give_what_the_whole_table_gives(shape):
    columns = [SHAPES[shape](np.random.default_rng(seed), 500) for seed in (1, 2)]
    chunked = [lambda c=c: ({"x": part} for part in np.split(c, [0, 3, 3, 170])) for c in columns]
    found, whole = pooled(chunked, bins=8)["x"], describe(columns, bins=8)["x"]
    assert found.percentiles == pytest.approx(whole.percentiles, rel=1e-12, abs=0)
    assert found.histogram == whole.histogram
    assert_moments(found, np.concatenate(columns).tolist())


def test_neighbours_whose_distance_overflows_their_type_are_interpolated_truly():
    for pair in (np.array([-79, 94], np.int8), np.array([-(2**63), 2**63 - 1]), [-1e308, 1.5e308]):
        found = describe([pair], exact=True, min_count=1)["x"]
        assert found["50%"] == pytest.approx(pair[0] / 2 + pair[1] / 2, abs=0.5)
