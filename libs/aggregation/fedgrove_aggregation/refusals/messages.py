"""Writes a refusal, which reports everything that was found wrong with a round."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import get_args
from uuid import UUID

from fedgrove_aggregation.refusals.advice import advise
from fedgrove_aggregation.refusals.findings import Finding, Sender, Step, name_fields
from fedgrove_schema.refusals import Reason, Refusal

_MOST_FINDINGS = 8
_PRECEDENCE: tuple[Reason, ...] = get_args(Reason)
_DISAGREEMENTS = _PRECEDENCE[1 : _PRECEDENCE.index("must_match") + 1]

#: Each reason's remedy in general. A refusal's own names the fields and the sites.
REMEDIES: dict[Reason, str] = {
    "label_mismatch": "Make the same calls, with the same labels and in order, at every site.",
    "unassigned_field": (
        "Assign an operation to each field that every leaf sends; no default is guessed. For a "
        "field that only some send, do as for `field_missing`."
    ),
    "field_missing": (
        "Either have every site send the field and, on a per-field branch, give it an operation. "
        "Or have no site send it, and remove its operation."
    ),
    "field_absent": "Remove the field's operation, or have every site send it.",
    "shape_mismatch": "Have every site send each field in the same shape.",
    "dtype_mismatch": "Have every site send each field in the same type; 4 and 4.0 differ.",
    "must_match": "Correct the site whose value differs.",
    "zero_weighting": (
        "Send a positive weighting with every upload or, on a per-field branch, assign an "
        "operation that needs none."
    ),
    "too_few_sites": (
        "Raise the quorum to at least 2 and to every site's min_sites. A site of weighting 0 does "
        "not count, so have it send a positive one."
    ),
    "unsupported_operation": "Choose an operation that fits the field, or change the field.",
    "overflow": "Send smaller values, or have every site send them as floats.",
    "non_finite": (
        "Correct the site whose values are infinite or far too large. For pooled_variance, send "
        "[count, sum, sum of squares], with counts that total more than 0, and subtract the same "
        "constant at every site if the records are close together for their size."
    ),
}
_OUT_OF_STEP = Step(
    "the sites' calls differ: make the call again at every site, with the same names, shapes, "
    "arguments and kinds of number; 4 and 4.0 differ"
)
RESUME = "This paused the run: once that is done, start it again, and have the leaves upload."
_GOES_ON = "This did not pause the run."


def refuse(findings: Sequence[Finding], *, fixed_fields: bool = False) -> Refusal:
    """Word a refusal. `fixed_fields` says that the SDK chose the fields, so no setting is wrong."""
    findings = sorted(findings, key=lambda finding: _PRECEDENCE.index(finding.reason))
    reason = findings[0].reason
    first = [finding for finding in findings if finding.reason == reason]
    # What a site did comes first, because the settings often only seem wrong as a result.
    blaming = {finding.reason for finding in findings if finding.at_fault}
    told = sorted((each for each in findings if each.text), key=lambda f: f.reason not in blaming)
    if fixed_fields:
        told = [
            each._replace(steps=[_OUT_OF_STEP], instead=())
            if each.reason in _DISAGREEMENTS
            else each
            for each in told
        ]
    labels = [*{each.label: None for each in first[0].senders if reason == "label_mismatch"}]
    advice, then = advise(told, name_the_sites=True), _GOES_ON if labels else RESUME
    return Refusal(
        reason=reason,
        cause=told[0].reason,
        message="\n".join(["Aggregation blocked.", *_lines(told), f"{advice.text} {then}"]),
        remedy=f"{advice.text} {then}",
        remedy_for_leaves=f"{advise(told, name_the_sites=False).text} {then}",
        advice=advice,
        labels=labels,
        fields=sorted({name for finding in first for name in finding.fields}),
        leaves=_ids(finding.senders for finding in first),
        at_fault=_ids(finding.at_fault for finding in told),
    )


def _lines(findings: Sequence[Finding]) -> Iterable[str]:
    for reason, group in groupby(findings, lambda finding: finding.reason):
        found = list(group)
        yield from (f"{reason}: {finding.text}." for finding in found[:_MOST_FINDINGS])
        if left_out := found[_MOST_FINDINGS:]:
            names = list(dict.fromkeys(name for finding in left_out for name in finding.fields))
            yield f"{reason}: {len(left_out):,} more like these, in {name_fields(names)}."


def _ids(groups: Iterable[Sequence[Sender]]) -> list[UUID]:
    return list({sender.leaf_id: None for group in groups for sender in group})
