"""Pooled histograms, whose bins are closed on the left, and the last on both sides, as NumPy's."""

import numpy as np

from fedgrove.analytics.description import Histogram
from fedgrove.analytics.narrowing import even_edges
from fedgrove_schema.layout import Array


def histogram_edges(bins: int | list[float], low: float, high: float, most_bins: int) -> Array:
    if isinstance(bins, list):
        return np.array(bins)
    edges = np.unique(even_edges(low, high, min(bins, most_bins)))
    return edges if len(edges) > 1 else edges.repeat(2)


def inclusive(edges: Array) -> Array:
    """Return the same bins with edges that close them on the right."""
    with np.errstate(over="ignore"):
        return np.append(np.nextafter(edges[:-1], -np.inf), edges[-1])


def merge_thin_bins(edges: Array, counts: Array, fewest: int) -> Histogram | None:
    """Join each bin of 1 to `fewest - 1` records with its neighbours, until it has enough."""
    kept_edges, kept, gathered = [float(edges[0])], [], 0
    for edge, count in zip(edges[1:].tolist(), counts.tolist(), strict=True):
        gathered += count
        if gathered == 0 or gathered >= fewest:
            kept_edges.append(edge)
            kept.append(gathered)
            gathered = 0
    if not gathered:
        return Histogram(kept_edges, kept)
    while kept and gathered < fewest:
        gathered += kept.pop()
        kept_edges.pop()
    if gathered < fewest:
        return None
    return Histogram([*kept_edges, float(edges[-1])], [*kept, gathered])
