"""Asks the sites how many of their values lie between given edges."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fedgrove.analytics.times import Kind
from fedgrove_aggregation.operations.tallies import running_totals
from fedgrove_schema.layout import Array


class Stretch(NamedTuple):
    """Neighbouring bins. Each holds the values above one edge, and up to the next."""

    edges: Array
    #: Whether there is also a bin for all values up to the first edge.
    from_start: bool

    @property
    def bins(self) -> int:
        return len(self.edges) - (not self.from_start)


class BinCounts(NamedTuple):
    stretches: Sequence[Stretch]
    #: The server merges the bins of each stretch until they hold this many pooled records.
    fewest: int
    kind: Kind = Kind.NUMBERS

    @property
    def edges(self) -> Array:
        return np.concatenate([stretch.edges for stretch in self.stretches])

    def pieces(self, up_to: Array) -> list[Array]:
        """Return each stretch's counts, from how many values are at or below each edge."""
        parts = _split(up_to, [len(stretch.edges) for stretch in self.stretches])
        return [
            np.diff(part, prepend=0) if stretch.from_start else np.diff(part)
            for stretch, part in zip(self.stretches, parts, strict=True)
        ]

    def account(self, pieces: Sequence[Array]) -> list[dict[str, Any]]:
        """Return the bins in which the site has values, as people can read them."""
        filled = []
        for stretch, counts in zip(self.stretches, pieces, strict=True):
            bounds = [None] * stretch.from_start + list(
                map(self.kind.readable, stretch.edges.tolist())
            )
            filled += [
                {"above": bounds[index], "up_to": bounds[index + 1], "count": int(counts[index])}
                for index in np.flatnonzero(counts).tolist()
            ]
        return filled

    def totals(self, pooled: Array) -> list[Array]:
        """Return each stretch's running totals, with a mark in place of those that are hidden."""
        sizes = [stretch.bins for stretch in self.stretches]
        if self.fewest == 1:
            return [counts.cumsum() for counts in _split(pooled, sizes)]
        return [row[:size] for row, size in zip(running_totals(pooled), sizes, strict=True)]


def _split(values: Array, sizes: Sequence[int]) -> list[Array]:
    return np.split(values, np.cumsum(sizes[:-1], dtype=np.intp))
