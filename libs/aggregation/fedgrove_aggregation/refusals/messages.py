"""Writes a refusal, which reports everything that was found wrong with a round."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple, get_args
from uuid import UUID

from fedgrove_schema.layout import Layout
from fedgrove_schema.refusals import Reason, Refusal

# A message names at most this many and counts the rest. The refusal's lists are complete.
_MOST_FIELDS, _MOST_LEAVES, _MOST_FINDINGS = 24, 6, 8
_MOST_CHARACTERS_OF_NAMES = 1200

REMEDIES: dict[Reason, str] = {
    "label_mismatch": (
        "The sites asked different questions. Make the same calls, with the same labels and in the "
        "same order, at every site."
    ),
    "unassigned_field": (
        "Assign an operation to each field that every leaf sends, and save; no default is guessed."
    ),
    "field_missing": (
        "Make every site send the same fields. The remedy is at the sites: no setting combines a "
        "field that only some of them send."
    ),
    "field_absent": "Remove these fields from field_primitives, or make the sites send them.",
    "shape_mismatch": "Make every site send each field in the same shape.",
    "dtype_mismatch": "Make every site send each field in the same type; 4 and 4.0 differ.",
    "must_match": "Correct the site whose value differs.",
    "zero_weighting": (
        "Send a positive weighting with every upload or, on a per-field branch, assign an "
        "operation that needs none."
    ),
    "too_few_sites": (
        "A result of so few sites would give their values away. Wait for more sites: raise the "
        "quorum to at least 2 and to every site's min_sites. A site of weighting 0 does not count."
    ),
    "unsupported_operation": "Choose an operation that fits the field, or change the field.",
    "overflow": "Send smaller values, or send them as floats.",
    "non_finite": (
        "Find the site whose values are infinite or far too large, and correct it. For "
        "pooled_variance, send [count, sum, sum of squares], with counts that total more than 0. "
        "If the records are close together for their size, rounding has lost their variance: "
        "send whole numbers as integers, subtract the same constant at every site and sum in "
        "float64, or use describe."
    ),
}
_OUT_OF_STEP = (
    "The sites' calls differ: make the call again at every site, with the same names, shapes, "
    "arguments and kinds of number; 4 and 4.0 differ."
)
_RESUME = "The round is lost and the run is paused: start it again, and have the leaves upload."
_GOES_ON = "The round is lost, and the run goes on."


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


class Finding(NamedTuple):
    reason: Reason
    text: str
    fields: Sequence[str]
    senders: Sequence[Sender]


def refuse(findings: Sequence[Finding], *, fixed_fields: bool = False) -> Refusal:
    """Word a refusal. `fixed_fields` says that the SDK chose the fields, so no setting is wrong."""
    by_reason = {
        reason: found
        for reason in get_args(Reason)
        if (found := [finding for finding in findings if finding.reason == reason])
    }
    remedies = {
        reason: _OUT_OF_STEP if fixed_fields and _shows_disagreement(reason) else REMEDIES[reason]
        for reason in by_reason
    }
    lines = ["Aggregation blocked."]
    for reason, found in by_reason.items():
        lines += [f"{reason}: {finding.text}." for finding in found[:_MOST_FINDINGS]]
        if left_out := found[_MOST_FINDINGS:]:
            names = list(dict.fromkeys(name for finding in left_out for name in finding.fields))
            lines.append(f"{reason}: {len(left_out):,} more like these, in {name_fields(names)}.")
    reason, found = next(iter(by_reason.items()))
    labels = (
        [*{each.label: None for each in found[0].senders}] if reason == "label_mismatch" else []
    )
    remedy = " ".join([*dict.fromkeys(remedies.values()), _GOES_ON if labels else _RESUME])
    return Refusal(
        reason=reason,
        message="\n".join([*lines, remedy]),
        remedy=remedy,
        labels=labels,
        fields=sorted({name for finding in found for name in finding.fields}),
        leaves=list({sender.leaf_id: None for finding in found for sender in finding.senders}),
    )


def _shows_disagreement(reason: Reason) -> bool:
    return 0 < get_args(Reason).index(reason) <= get_args(Reason).index("must_match")


def name_fields(names: Sequence[str]) -> str:
    quoted = [repr(name) for name in names[:_MOST_FIELDS]]
    fitting = sum(total <= _MOST_CHARACTERS_OF_NAMES for total in accumulate(map(len, quoted)))
    return _listing(quoted[: max(fitting, 1)], len(names), "fields")


def name_leaves(senders: Sequence[Sender]) -> str:
    named = [f"leaf {sender.leaf_id} ({sender.leaf_name})" for sender in senders[:_MOST_LEAVES]]
    return _listing(named, len(senders), "leaves")


def _listing(shown: list[str], total: int, plural: str) -> str:
    more = f" and {total - len(shown):,} more {plural}" if total > len(shown) else ""
    return ", ".join(shown) + more
