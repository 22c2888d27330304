"""What the server shows of the sites' counts."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from fedgrove_aggregation.operations.tallies import (
    FEW_AFTER,
    FEW_BEFORE,
    HIDDEN,
    TALLY,
    as_tallies,
    running_totals,
)
from tests.analytics.sites import describe_at, pooled


def shown(*sites, fewest=10):
    tallies = np.stack([as_tallies(np.array([counts]), fewest) for counts in sites])
    return running_totals(TALLY.combine(tallies, np.ones(len(sites))))[0]


@settings(max_examples=300)
@given(arrays("i8", (2, 8), elements=st.sampled_from([0, 0, 1, 2, 5, 9, 30])), st.integers(1, 12))
def test_totals_and_marks_are_true_and_no_two_totals_are_close(sites, fewest):
    true, last = sites.sum(axis=0).cumsum(), 0
    for up_to, said in zip(true, shown(*sites, fewest=fewest), strict=True):
        before, after = up_to - last, true[-1] - up_to
        if said >= 0:
            assert said == up_to
            assert before == 0 or before >= fewest
            assert after == 0 or after >= fewest
            last = said
        else:
            limits = {FEW_BEFORE: before, FEW_AFTER: after, HIDDEN: before + after - fewest}
            assert limits[said] < fewest


def test_full_pieces_and_the_gaps_between_them_are_all_shown():
    assert shown([0, 4, 0, 0, 30, 0], [0, 6, 0, 0, 0, 0]).tolist() == [0, 10, 10, 10, 40, 40]


def test_neither_the_place_nor_the_number_of_a_few_records_shows():
    assert shown([1, 0, 0, 50, 0, 0, 9]).tolist() == shown([0, 0, 7, 51, 2, 0, 0]).tolist()


def test_a_category_that_is_listed_and_rare_has_no_count_in_any_result():
    assert shown([2], [3]).tolist() == [HIDDEN]


def test_the_server_pools_the_widest_histogram_and_tallies_of_several_widths(per_field):
    rng = np.random.default_rng(0)
    tables = [{"a": rng.lognormal(size=50_000), "b": rng.integers(0, 9, 40)} for _ in range(2)]
    found = describe_at(per_field(), tables, bins=8000)
    assert found.to_dict() == pooled(tables, bins=8000).to_dict()


def test_bytes_that_are_no_tally_lose_no_round(per_field):
    with per_field(1).leaves[0].client() as client:
        result = client.exchange({"__fg_tally:x": [b"\xff" * 21], "__fg_tally:y": b"a"})
    assert [each.dtype.str for each in result.values()] == ["|S21", "|S1"]
