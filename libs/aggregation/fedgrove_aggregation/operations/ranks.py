"""Order statistics across leaves. `values` has a row per leaf."""

from functools import cache

import numpy as np

from fedgrove_schema.layout import Array

# NumPy sorts one column at a time, which is slow for short ones. A network of whole-row
# comparisons wins up to about this many rows.
_MOST_ROWS_FOR_NETWORK = 32


def middle(values: Array, cut: int) -> Array:
    """Return each column in order, without its `cut` lowest and `cut` highest values."""
    count = len(values)
    if values.dtype == np.float16:  # NumPy compares these in software.
        return middle(values.astype(np.float32), cut)
    if count > _MOST_ROWS_FOR_NETWORK:
        columns = values.T.copy()
        columns.sort(axis=1)
        return np.ascontiguousarray(columns[:, cut : count - cut].T)
    rows, spare = list(values.copy()), np.empty_like(values[0])
    for low, high in _sorting_network(count):
        np.minimum(rows[low], rows[high], out=spare)
        np.maximum(rows[low], rows[high], out=rows[high])
        rows[low], spare = spare, rows[low]
    return np.stack(rows[cut : count - cut])


def median_rows(values: Array) -> Array:
    """Return the one or two rows whose mean is the median."""
    return middle(values, (len(values) - 1) // 2)


@cache
def _sorting_network(count: int) -> list[tuple[int, int]]:
    """Batcher's odd-even merge sort: the pairs of positions to put in order, one after another."""
    pairs = []
    for level in range((count - 1).bit_length()):
        merged = 2 << level
        for gap in (1 << shift for shift in range(level, -1, -1)):
            for start in range(gap % (1 << level), count - gap, 2 * gap):
                for low in range(start, min(start + gap, count - gap)):
                    if low // merged == (low + gap) // merged:
                        pairs.append((low, low + gap))
    return pairs
