"""A column of containers is refused, and never counted as missing or pooled by accident."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from fedgrove import InvalidInput
from fedgrove.analytics.bundles import bundle
from tests.analytics.sites import pooled

NESTED = [
    pd.Series([np.array([1, 2]), 5.0]),
    pd.DataFrame({"x": [1, np.nan], "y": [3, 4]}),
    pl.Series([[1, 2], None, [3]]),
    pl.Series([[1, 2], None, [3, 4]], dtype=pl.Array(pl.Int64, 2)),
    pl.Series([{"x": 1, "y": 100}]),
    {0: "x", 1: "y"},
    {0: "x", 1: "y"}.values(),
]


@pytest.mark.parametrize("column", NESTED)
def test_a_nested_column_is_refused(column):
    for categories in ((), ["a"]):
        with pytest.raises(InvalidInput, match=r"'a' .* single values"):
            pooled([{"a": column}], categories=categories, min_count=1)
    with pytest.raises(InvalidInput, match="single values"):
        bundle({"a": column})


def test_tuples_and_bytes_of_any_encoding_are_categories():
    table = pd.DataFrame({"a": [("m", 1), ("f", 2)], "b": [b"\xe9", b"\xe8"]})
    found = pooled([table], categories=["a", "b"], min_count=1)
    assert found["a"].counts == {"('m', 1)": 1, "('f', 2)": 1}
    assert found["b"].counts == {r"\xe9": 1, r"\xe8": 1}
