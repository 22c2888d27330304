"""What a check finds wrong with a round: the fields, the sites at fault and the steps to take."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple
from uuid import UUID

from fedgrove_schema.layout import Layout
from fedgrove_schema.names import quoted, visible
from fedgrove_schema.refusals import Reason

# A message names at most this many and counts the rest. The refusal's lists are complete.
_MOST_FIELDS, _MOST_LEAVES = 24, 6
_MOST_CHARACTERS_OF_NAMES = 1200


class Sender(NamedTuple):
    leaf_id: UUID
    leaf_name: str
    layout: Layout
    weighting: float
    #: The upload had no weighting at all, so its 0 is not a request to be left out.
    unweighted: bool = False
    label: str | None = None
    #: The fewest sites that it may be combined with.
    min_sites: int = 1


class Step(NamedTuple):
    """One thing to do, worded as a clause in the imperative."""

    #: It names no site, so leaves may read it. `{fields}` stands for the fields. It may be empty.
    general: str
    fields: Sequence[str] = ()
    #: For operators: the same with `{sites}`, if only some sites must act.
    specific: str = ""
    sites: Sequence[Sender] = ()
    #: What it needs of the assignments: operations that are known, a choice of them, or none.
    assign: Mapping[str, str] = {}
    choose: Mapping[str, tuple[str, ...]] = {}
    remove: Sequence[str] = ()


class Finding(NamedTuple):
    reason: Reason
    #: This is empty if another finding explains it.
    text: str
    fields: Sequence[str]
    #: The sites on both sides.
    senders: Sequence[Sender]
    at_fault: Sequence[Sender] = ()
    steps: Sequence[Step] = ()
    #: The steps of the other way out, if there is one.
    instead: Sequence[Step] = ()


def commonest[Value: Hashable](counts: Counter[Value]) -> Value | None:
    """Return the value that more sites have than any other, or None if there is a tie."""
    (first, most), *others = counts.most_common(2)
    return None if others and others[0][1] == most else first


def odd_ones(senders: Sequence[Sender], values: Sequence[Hashable]) -> list[Sender]:
    """Return the senders without the commonest value. In a tie, that is all of them."""
    usual = commonest(Counter((value,) for value in values))
    return [each for each, value in zip(senders, values, strict=True) if (value,) != usual]


def name_fields(names: Sequence[str], most: int = _MOST_FIELDS, plural: str = "fields") -> str:
    shown = [quoted(name) for name in names[:most]]
    room = _MOST_CHARACTERS_OF_NAMES * most // _MOST_FIELDS
    fitting = sum(total <= room for total in accumulate(map(len, shown)))
    return _listing(shown[: max(fitting, 1)], len(names), plural)


def name_leaves(senders: Sequence[Sender]) -> str:
    named = [f"leaf {each.leaf_id} ({visible(each.leaf_name)})" for each in _first(senders)]
    return _listing(named, len(senders), "leaves")


def name_sites(senders: Sequence[Sender]) -> str:
    """Name leaves without their ids, as a sentence does."""
    *others, last = (visible(each.leaf_name) for each in _first(senders))
    if others and len(senders) <= _MOST_LEAVES:
        return f"{', '.join(others)} and {last}"
    return _listing([*others, last], len(senders), "leaves")


def by_name(senders: Iterable[Sender]) -> list[Sender]:
    """Sort leaves, so that no wording depends on their order of arrival."""
    return sorted(senders, key=lambda each: (each.leaf_name, each.leaf_id))


def _first(senders: Sequence[Sender]) -> list[Sender]:
    return by_name(senders)[:_MOST_LEAVES]


def _listing(shown: list[str], total: int, plural: str) -> str:
    more = f" and {total - len(shown):,} more {plural}" if total > len(shown) else ""
    return ", ".join(shown) + more
