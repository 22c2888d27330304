"""`pooled_variance` is right or refused, however the sites' sums were rounded."""

import math

import numpy as np
import pytest

from fedgrove_aggregation.variances import pooled_variance
from tests.support.federation import npz

SIZES = [(5, 9), (300, 40, 1000), (1, 2000, 0, 17)]


def sums(sites, dtype=np.float64):
    return np.array([[len(x), x.sum(), x @ x] for x in sites], dtype)


@pytest.mark.parametrize("sizes", [*SIZES, (500,)])
@pytest.mark.parametrize(
    ("records", "sent", "reach"), [("f8", "f8", 3e4), ("f4", "f4", 10), ("f4", "f8", 10)]
)
def test_a_variance_is_right_or_refused(sizes, records, sent, reach):
    rng = np.random.default_rng(0)
    for ratio in np.geomspace(0.1, 1e10 if records == "f8" else 3e3, 60):
        scale = rng.choice([-1, 1]) * 10 ** rng.uniform(-6, 6)
        sites = [(scale * rng.normal(ratio, 1, n)).astype(records) for n in sizes]
        found = pooled_variance(sums(sites, sent))
        if ratio < reach or not math.isnan(found):
            assert found == pytest.approx(np.concatenate(sites).astype("f8").var(), rel=1e-3, abs=0)


@pytest.mark.parametrize("sizes", SIZES)
@pytest.mark.parametrize(("records", "sent"), [("f8", "f8"), ("f4", "f4"), ("f4", "f8")])
def test_a_constant_gives_0(sizes, records, sent):
    drawn = np.random.default_rng(0).lognormal(0, 6, 50)
    for value in (0, 0.1, -1 / 3, 5, 1e8 + 0.1, 1_700_000_001, *drawn):
        assert pooled_variance(sums([np.full(n, value, records) for n in sizes], sent)) == 0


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
