"""`pooled_variance` is right or refused, however the sites' sums were rounded."""

import math

import numpy as np
import pytest

from fedgrove_aggregation.operations.variances import pooled_variance
from tests.support.federation import npz

SIZES = [(5, 9), (300, 40, 1000), (1, 2000, 0, 17)]


def sums(sites, dtype=np.float64):
    return np.array([[len(x), x.sum(), x @ x] for x in sites], dtype)


@pytest.mark.parametrize("sizes", SIZES)
@pytest.mark.parametrize(
    ("records", "sent", "reach"), [("f8", "f8", 2e6), ("f4", "f4", 100), ("f4", "f8", 100)]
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


@pytest.mark.parametrize("sizes", SIZES)
@pytest.mark.parametrize(("records", "sent"), [("f8", "f8"), ("f4", "f4"), ("f4", "f8")])
def test_a_constant_gives_0(sizes, records, sent):
    drawn = np.random.default_rng(0).lognormal(0, 6, 50)
    for value in (0, 0.1, -1 / 3, 5, 1e8 + 0.1, 1_700_000_001, *drawn):
        assert pooled_variance(sums([np.full(n, value, records) for n in sizes], sent)) == 0


def test_squares_that_were_rounded_down_give_0_and_never_less():
    assert pooled_variance(np.array([[3, 3.0, 2.9999999]] * 2)) == 0
    assert pooled_variance(sums([np.full(500, 1e8 + 0.1)])) == 0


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


@pytest.mark.parametrize("step", [1, 0.5, 0.25])
def test_exact_sums_that_happen_to_fit_float32_are_not_doubted(step):
    for start in (100, 1000, 2020, *range(4090, 4110), 50_000):
        for offsets in ([[0, 1, 2], [0, 1, 2]], [[0, 2], [1, 1, 4, 6]]):
            sites = [start + step * np.array(each, float) for each in offsets]
            assert pooled_variance(sums(sites)) == pytest.approx(np.concatenate(sites).var())
