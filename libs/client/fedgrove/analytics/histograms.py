"""Pooled histograms, whose bins are closed on the left, and the last on both sides, as NumPy's."""

import numpy as np

from fedgrove.analytics.counting import Stretch
from fedgrove.analytics.description import Histogram
from fedgrove.analytics.scales import even_edges
from fedgrove_schema.layout import Array


class Binning:
    def __init__(self, bins: int | list[float], low: float, high: float, most_bins: int) -> None:
        self._low, self._high = float(low), float(high)
        if isinstance(bins, list):
            self._edges = np.array(bins)
        else:
            edges = np.unique(even_edges(low, high, min(bins, most_bins)))
            self._edges = edges if len(edges) > 1 else edges.repeat(2)
        with np.errstate(over="ignore"):  # These are the same bins, closed on the right.
            self._tops = np.append(np.nextafter(self._edges[:-1], -np.inf), self._edges[-1])
        self._inner = (self._low <= self._tops) & (self._tops < self._high)
        #: Only these edges need counting. All records or none lie below each of the others.
        self.stretch = Stretch(np.append(self._tops[self._inner], self._high), from_start=True)

    def histogram(self, totals: Array, count: int) -> Histogram:
        """Merge bins across each hidden total. A hidden outer edge moves to the min or max."""
        edges, up_to = self._edges.copy(), np.where(self._tops < self._low, 0, count)
        up_to[self._inner] = totals[:-1]
        if up_to[0] < 0:
            edges[0], up_to[0] = self._low, 0
        if up_to[-1] < 0:
            edges[-1], up_to[-1] = self._high, count
        return Histogram(edges[up_to >= 0].tolist(), np.diff(up_to[up_to >= 0]).tolist())
