"""Turns the steps of all that was found into one remedy, which leaves nothing for a second try."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from fedgrove_aggregation.bundles import columns_in, field_names
from fedgrove_aggregation.refusals.findings import Finding, Step, name_fields, name_sites
from fedgrove_schema.refusals import Advice, Choice, Way

#: Beyond this many steps of one kind, their general wording is given once for all their fields.
_MOST_STEPS, _MOST_FIELDS = 3, 12


def advise(findings: Sequence[Finding], *, name_the_sites: bool) -> Advice:
    forks = [finding for finding in findings if finding.instead]
    shared = [step for finding in findings if not finding.instead for step in finding.steps]
    ways = [[step for fork in forks for step in fork.steps]]
    if forks:
        ways.append([step for fork in forks for step in fork.instead])
    clauses = _clauses(shared, name_the_sites)
    if forks and clauses:
        clauses[0] = f"in both cases, {clauses[0]}"
    return Advice(
        ways=[_way(", and ".join(_clauses(own, name_the_sites)), [*shared, *own]) for own in ways],
        shared=" ".join(f"{clause[0].upper()}{clause[1:]}." for clause in clauses),
    )


def _way(text: str, steps: Sequence[Step]) -> Way:
    choices: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for name, operations in {k: v for step in steps for k, v in step.choose.items()}.items():
        choices[operations].append(name)
    return Way(
        text=text,
        assign={name: operation for step in steps for name, operation in step.assign.items()},
        choose=[Choice(fields=names, operations=list(each)) for each, names in choices.items()],
        remove=[name for step in steps for name in step.remove],
    )


def _clauses(steps: Iterable[Step], name_the_sites: bool) -> list[str]:
    kinds: dict[str, list[Step]] = defaultdict(list)
    for step in steps:
        # A step that is about fields is needless without any.
        if step.general and (step.fields or "{fields}" not in step.general):
            kinds[step.general].append(step)
    clauses = []
    for general, alike in kinds.items():
        if name_the_sites and len(alike) <= _MOST_STEPS and all(step.specific for step in alike):
            clauses += [_fill(step.specific, step) for step in alike]
        else:
            names = [*dict.fromkeys(name for step in alike for name in step.fields)]
            clauses.append(_fill(general, Step(general, names)))
    return [*dict.fromkeys(clauses)]


def _fill(wording: str, step: Step) -> str:
    def named(found: re.Match[str]) -> str:
        return _name_columns(step.fields) if found[1] == "fields" else name_sites(step.sites)

    return re.sub(r"\{(fields|sites)\}", named, wording)


def _name_columns(names: Sequence[str]) -> str:
    """Name fields as the sites know them, to whom `save_analytics`' six are one column."""
    columns = columns_in(names)
    bundled = {name for column in columns for name in field_names(column)}
    others = [name for name in names if name not in bundled]
    parts = [name_fields(others, _MOST_FIELDS)] if others else []
    if columns:
        listed = name_fields(columns, _MOST_FIELDS, "columns")
        parts.append(f"the {'columns' if columns[1:] else 'column'} {listed}")
    return " and ".join(parts)
