"""Finds dotted names by a name, a parent's name or a glob pattern."""

import re
from bisect import bisect_left
from collections.abc import Collection
from fnmatch import translate
from functools import cached_property


class Names:
    """An index, so that looking up each of many names does not scan all the others."""

    def __init__(self, names: Collection[str]) -> None:
        self._names = names

    @cached_property
    def _sorted(self) -> list[str]:
        return sorted(self._names)

    def under(self, name: str) -> list[str]:
        """Return this very name if there is one, or else the names that it is a parent of."""
        if name in self._names:
            return [name]
        # A slash is the character after the dot.
        start, end = (bisect_left(self._sorted, name + mark) for mark in "./")
        return self._sorted[start:end]

    def matching(self, pattern: str) -> list[str]:
        """Return the names that a glob pattern matches, or whose parents it matches."""
        matches = re.compile(f"{translate(pattern)}|{translate(f'{pattern}.*')}").match
        return list(filter(matches, self._names))


def listed(names: Collection[str], most: int = 6) -> str:
    """Return the first few names, for a message."""
    shown = ", ".join(map(repr, list(names)[:most]))
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown
