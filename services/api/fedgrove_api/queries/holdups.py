"""Puts into words each thing that can hold a round up."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime

from fedgrove_api.queries.lost_rounds import LostRound
from fedgrove_backend.federation.setbacks import Kind, Setback
from fedgrove_schema.operator_api import Leaf
from fedgrove_schema.run_reports import Holdup

FATES: dict[Kind, str] = {
    "rejected": "was rejected",
    "left_out": "was left out",
    "expired": "expired",
}
_MOST_NAMED = 4

_NEW_FILE = (
    "The token was rotated, so the old credentials file has stopped working, and the new one has "
    "not been used.",
    "Give the site its new file, and have it start its script again. If that file is lost, rotate "
    "the token again.",
)
_NEVER_SEEN = (
    "No request has ever come with the credentials.",
    "Give the site its credentials file, and have it start its script. If that fails, "
    "`fedgrove doctor FILE` at the site says why.",
)
_GONE = (
    "No request has come for over 40 s, so the script has ended or cannot reach the server.",
    "Have the site start its script again. If it is running, `fedgrove doctor FILE` at the site "
    "says what is in its way.",
)


def of_setback(setback: Setback, sites: list[str], times: int, at: datetime) -> Holdup:
    return Holdup(
        kind=setback.kind,
        code=setback.code if setback.kind == "rejected" else None,
        sites=sites,
        headline=f"The last upload from {_named(sites)} {FATES[setback.kind]}",
        cause=setback.cause,
        remedy=setback.remedy,
        times=times,
        at=at,
    )


def of_absent(leaves: list[Leaf]) -> Iterator[Holdup]:
    by_cause: dict[tuple[str, str], list[Leaf]] = defaultdict(list)
    for leaf in leaves:
        why = _GONE if leaf.last_seen_at else _NEVER_SEEN
        by_cause[_NEW_FILE if leaf.awaits_new_file else why].append(leaf)
    for (cause, remedy), group in by_cause.items():
        sites = [leaf.name for leaf in group]
        yield Holdup(
            kind="absent",
            sites=sites,
            headline=f"{_named(sites)} {'are' if sites[1:] else 'is'} not connected",
            cause=cause,
            remedy=remedy,
        )


def of_too_few(fewest: int, awaited: list[str]) -> Holdup:
    return Holdup(
        kind="too_few",
        sites=awaited,
        headline=f"The deadline has passed, and the round waits for {_named(awaited)}",
        cause=f"Its result must hold at least {fewest} sites with a weighting above 0, to keep "
        "their values private or as a site's min_sites demands.",
        remedy="Have more of these sites upload.",
    )


def of_server(fault: str | None) -> Holdup:
    return Holdup(
        kind="combining",
        sites=[],
        headline="The round is full, and is held up at the server",
        cause=fault or "No aggregator has taken it: they are all busy, or none is running.",
        remedy="`fedgrove doctor` names the part of the server to put right. The uploads are kept, "
        "and the round then ends by itself.",
    )


def of_loss(loss: LostRound) -> Holdup:
    return Holdup(
        kind="lost",
        sites=loss.leaves,
        headline=f"The last round {'was refused' if loss.reason else 'failed'}: {loss.headline}",
        cause="\n".join(loss.causes),
        remedy=loss.remedy,
    )


def _named(sites: Sequence[str]) -> str:
    if len(sites) > _MOST_NAMED:
        return f"{', '.join(sites[: _MOST_NAMED - 1])} and {len(sites) - _MOST_NAMED + 1:,} more"
    return " and ".join(filter(None, [", ".join(sites[:-1]), sites[-1]]))
