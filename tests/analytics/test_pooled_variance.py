"""`pooled_variance` is right or refused, however the sites' sums were rounded."""

import math
from itertools import product

import numpy as np
import pytest

from fedgrove_aggregation.operations.variances import pooled_variance
from tests.support.federation import npz

SIZES = [(5, 9), (300, 40, 1000), (1, 2000, 0, 17)]


def sums(sites, dtype=np.float64):
    return np.array([[len(x), x.sum(), x @ x] for x in sites], dtype)


@pytest.mark.parametrize("sizes", SIZES)
@pytest.mark.parametrize(
    ("records", "sent", "reach"), [("f8", "f8", 8e5), ("f4", "f4", 40), ("f4", "f8", 40)]
)
def test_a_variance_is_right_or_refused(sizes, records, sent, reach):
    rng = np.random.default_rng(0)
    for ratio in np.geomspace(0.1, 1e10 if records == "f8" else 3e3, 60):
        scale = rng.choice([-1, 1]) * 10 ** rng.uniform(-6, 6)
        sites = [(scale * rng.normal(ratio, 1, n)).astype(records) for n in sizes]
        found = pooled_variance(sums(sites, sent))
        if ratio < reach or not math.isnan(found):
            right = np.concatenate(sites).astype("f8").var()
            assert found == pytest.approx(right, rel=1e-3 if ratio < reach / 10 else 1e-2, abs=0)


WAYS_TO_ADD = {
    "pairwise": lambda x: (x.sum(), (x * x).sum()),
    "dot": lambda x: (x.sum(), x @ x),
    "in turn": lambda x: (x.cumsum()[-1], (x * x).cumsum()[-1]),
    "rounded squares": lambda x: (x.sum(dtype="f8"), (x * x).sum(dtype="f8")),
    "rounded total": lambda x: (x.sum(), (x.astype("f8") ** 2).sum()),
}


@pytest.mark.parametrize("way", WAYS_TO_ADD)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_records_of_few_values_give_the_right_variance_or_none(way, dtype):
    rng, answered = np.random.default_rng(0), 0
    for start, step in product((1, 36.5, 170, 2020, 2047, 5000, 1e6, 1.7e9), (1, 0.5, 0.1)):
        for _ in range(15):
            sizes, alike = 3 * rng.integers(1, 10 ** rng.integers(1, 4), 2), rng.random() < 0.3
            steps = [np.arange(n) % 3 if alike else rng.integers(0, 3, n) for n in sizes]
            sites = [(start + step * each).astype(dtype) for each in steps]
            found = pooled_variance(np.array([[len(x), *WAYS_TO_ADD[way](x)] for x in sites]))
            if not math.isnan(found):
                answered += 1
                right = np.concatenate(sites).astype("f8").var()
                assert found == pytest.approx(right, rel=0.01), (start, step, sizes)
    assert answered > 60


@pytest.mark.parametrize("sizes", SIZES)
def test_a_constant_gives_0_where_the_sums_show_it(sizes):
    drawn = np.random.default_rng(0).uniform(-500, 500, 50)
    for value in (0, 0.1, -1 / 3, 5, 2.5, *drawn):
        assert pooled_variance(sums([np.full(n, value) for n in sizes])) == 0
    assert pooled_variance(sums([np.full(n, 5, "f4") for n in sizes])) == 0
    for value, dtype in ((1_700_000_001, "f8"), (1e8 + 0.1, "f8"), (2021.3, "f4")):
        assert math.isnan(pooled_variance(sums([np.full(n, value, dtype) for n in sizes])))


def test_squares_that_were_rounded_down_give_0_and_never_less():
    assert pooled_variance(np.array([[3, 3.0, 2.9999999]] * 2)) == 0


def test_whole_numbers_are_exact_while_their_squares_fit():
    ids = [np.arange(10**7, 10**7 + 5), np.arange(10**7 + 2, 10**7 + 9)]
    for dtype in ("i8", "f8"):
        assert pooled_variance(sums(ids, dtype)) == pytest.approx(np.concatenate(ids).var(), 1e-14)
    wrapped = [np.arange(1_700_000_000, 1_700_000_000 + n) for n in (2, 7)]
    assert math.isnan(pooled_variance(sums(wrapped, "i8")))


def test_one_site_that_sums_in_float32_is_noticed():
    rng = np.random.default_rng(0)
    sites = [rng.normal(1e4, 1, 1000), rng.normal(1e4, 1, 1000).astype("f4")]
    assert math.isnan(pooled_variance(sums(sites)))


def test_a_round_of_timestamps_is_refused_with_the_remedy(per_field):
    rng, branch = np.random.default_rng(0), per_field(2, at="pooled_variance")
    sites = [1.7e9 + rng.uniform(0, 60, n) for n in (200, 300)]
    shifted = branch.round(*(npz(at=row) for row in sums([x - 1.7e9 for x in sites])))
    assert shifted["at"].tolist() == pytest.approx([np.concatenate(sites).var()])
    refusal = branch.refusal(*(npz(at=row) for row in sums(sites)))
    assert (refusal["reason"], refusal["fields"]) == ("non_finite", ["at"])
    assert "subtract the same constant" in refusal["message"]


def test_exact_sums_that_happen_to_fit_float32_are_not_doubted():
    for start, step in ((100, 1), (100, 0.25), (1000, 0.5), (2020, 1)):
        for offsets in ([[0, 1, 2], [0, 1, 2]], [[0, 2], [1, 1, 4]]):
            sites = [start + step * np.array(each, float) for each in offsets]
            assert pooled_variance(sums(sites)) == pytest.approx(np.concatenate(sites).var())


def test_readings_to_one_decimal_are_seldom_taken_for_float32():
    rng = np.random.default_rng(0)
    studies = [rng.normal(37, 0.4, (2, 1000)).round(1) for _ in range(200)]
    assert sum(math.isnan(pooled_variance(sums(sites))) for sites in studies) <= 4
