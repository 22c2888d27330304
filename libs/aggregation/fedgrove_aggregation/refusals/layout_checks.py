"""Finds what is wrong with a lane from its labels, layouts and weightings alone."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from fedgrove_aggregation.refusals.findings import (
    Finding,
    Sender,
    Step,
    name_fields,
    name_leaves,
    odd_ones,
)
from fedgrove_aggregation.refusals.presence_checks import presence
from fedgrove_aggregation.refusals.survey import Survey, unfit
from fedgrove_aggregation.services import Method
from fedgrove_schema.layout import Field, Layout
from fedgrove_schema.names import quoted
from fedgrove_schema.refusals import Reason

_MOST_LABELS = 8
_ASPECTS: dict[Reason, Callable[[Field], str]] = {
    "shape_mismatch": lambda field: f"shape {field.shape}",
    "dtype_mismatch": lambda field: f"dtype {field.type_name}",
}
_ALIKE: dict[Reason, str] = {
    "shape_mismatch": "have every site send {fields} in the same shape",
    "dtype_mismatch": "have every site send {fields} in the same type; 4 and 4.0 differ",
}
_IF_TIED = " or, if that is the wrong one, have the other sites change"
_ASK_ALIKE = Step(
    "the sites asked different questions. Make the same calls, with the same labels and in the "
    "same order, at every site"
)
_WEIGH = "have every site send a positive weighting", "have {sites} send a positive weighting"


def mixed_labels(senders: Sequence[Sender]) -> Finding | None:
    by_label: dict[str | None, list[Sender]] = defaultdict(list)
    for sender in senders:
        by_label[sender.label].append(sender)
    if len(by_label) == 1:
        return None
    rarest_first = sorted(by_label.items(), key=lambda each: (len(each[1]), each[0] or ""))
    asked = [
        f"{'no label' if label is None else quoted(label)} from {name_leaves(group)}"
        for label, group in islice(rarest_first, _MOST_LABELS)
    ]
    text, odd = (
        f"the uploads have {'; '.join(asked)}",
        odd_ones(senders, [s.label for s in senders]),
    )
    return Finding("label_mismatch", text, [], senders, odd, [_ASK_ALIKE])


class LayoutCheck:
    """Checks a lane's uploads. What it finds does not depend on their order."""

    def __init__(
        self, senders: Sequence[Sender], method: Method, run_layout: Layout | None = None
    ) -> None:
        self._survey = Survey(senders, method, run_layout)
        self._senders, self._method = senders, method
        self.fields, self.min_sites = self._survey.fields, self._survey.min_sites

    def disagreements(self) -> list[Finding]:
        """Return the differences in fields, shapes and dtypes that make combining impossible."""
        return [*presence(self._survey), *self._mismatches()]

    def counted(self) -> Sequence[Sender]:
        """Return the senders that count in every field of the result."""
        operations = map(self._method.operation_for, self.fields)
        if any(operation and operation.weighted for operation in operations):
            return [sender for sender in self._senders if sender.weighting]
        return self._senders

    def misfits(self) -> list[Finding]:
        """Return where an operation lacks weightings or sites, or does not fit its field."""
        return [*self._weightless(), *self._unsupported(), *self._too_few()]

    def _mismatches(self) -> Iterator[Finding]:
        survey = self._survey
        if len(survey.groups) == 1 and not survey.model:
            return
        for reason, aspect in _ASPECTS.items():
            cases: dict[tuple[str, bool, tuple[str | None, ...]], list[str]] = defaultdict(list)
            for name in survey.names:
                seen = tuple(field and aspect(field) for field in survey.forms(name))
                if set(seen) - {None, expected := aspect(self.fields[name])}:
                    cases[expected, survey.is_tied(name, aspect), seen].append(name)
            for (expected, is_tied, seen), names in cases.items():
                usual = survey.members(each == expected for each in seen)
                source = f"from {name_leaves(usual)}" if usual else "in this run's model"
                wording = f"have {{sites}} send {{fields}} with {expected}{_IF_TIED * is_tied}"
                for found in dict.fromkeys(each for each in seen if each and each != expected):
                    odd = survey.members(each == found for each in seen)
                    text = (
                        f"{name_fields(names)} with {found} from {name_leaves(odd)}, "
                        f"but {expected} {source}"
                    )
                    both = [*odd, *usual]
                    step = Step(_ALIKE[reason], self._whole(names), wording, odd)
                    yield Finding(reason, text, names, both, both if is_tied else odd, [step])

    def _weightless(self) -> Iterator[Finding]:
        senders, names = self._senders, defaultdict[str, list[str]](list)
        is_zero = not any(sender.weighting for sender in senders)
        unweighted = [] if is_zero else [each for each in senders if each.unweighted]
        if not (is_zero or unweighted):
            return
        for name in self._survey.names:
            if (operation := self._method.operation_for(name)) and operation.weighted:
                names[operation.name].append(name)
        lack = f"{name_leaves(unweighted)} sent none" if unweighted else "they total 0"
        other = ", or give {fields} an operation that needs none" * self._method.assignable
        for needy, fields in names.items():
            text, blamed = (
                f"{name_fields(fields)}: {needy} needs weightings, and {lack}",
                unweighted or senders,
            )
            step = Step(_WEIGH[0] + other, self._whole(fields), _WEIGH[1] + other, blamed)
            yield Finding("zero_weighting", text, fields, blamed, blamed, [step])

    def _unsupported(self) -> Iterator[Finding]:
        faults: dict[str, list[str]] = defaultdict(list)
        for name in self._survey.names:
            operation = self._method.operation_for(name)
            if operation and (why := unfit(operation, self.fields[name])):
                faults[why].append(name)
        for why, names in faults.items():
            step = Step("have no site send {fields}, or send real numbers", self._whole(names))
            if self._method.assignable:
                choose = {name: self._survey.fitting(name) for name in step.fields}
                fitting = " or ".join(self._survey.fitting(names[0]))
                step = Step(f"change the operation of {{fields}} to {fitting}", step.fields)
                step = step._replace(choose=choose)
            text = f"{name_fields(names)}: {why}"
            yield Finding("unsupported_operation", text, names, self._senders, steps=[step])

    def _too_few(self) -> Iterator[Finding]:
        senders, least = self._senders, self.min_sites
        # If no site counts, that is reported as `zero_weighting`.
        counted = self.counted() or senders
        if len(counted) >= least:
            return
        steps, idle = (
            [],
            [each for each in senders if len(counted) < len(senders) and not each.weighting],
        )
        if idle:
            steps.append(Step(_WEIGH[0], (), _WEIGH[1], idle))
        if len(senders) < least:
            # A site's own floor is not for the other leaves to know.
            quorum = "raise the quorum to at least {}, and add leaves if the branch has fewer"
            steps.append(
                Step(quorum.format("2 and every site's min_sites"), (), quorum.format(least))
            )
        text = f"the result needs {least} sites, and has only {name_leaves(counted)}"
        yield Finding("too_few_sites", text, [], senders, idle, steps)

    def _whole(self, names: Sequence[str]) -> list[str]:
        """Leave out the fields that some site lacks, whose own remedy covers all about them."""
        return [name for name in names if name not in self._survey.partial]


def differences(layout: Layout, expected: Layout, most: int = 5) -> str:
    """Say how one upload's layout departs from its run's."""
    faults = []
    if missing := [name for name in expected.by_name if name not in layout.by_name]:
        faults.append(f"it lacks {name_fields(missing)}")
    if extra := [name for name in layout.by_name if name not in expected.by_name]:
        faults.append(f"it adds {name_fields(extra)}")
    faults += [
        f"{quoted(field.name)} has {aspect(field)}, not {aspect(usual)}"
        for field in layout.fields
        if (usual := expected.by_name.get(field.name))
        for aspect in _ASPECTS.values()
        if aspect(field) != aspect(usual)
    ]
    return "; ".join(faults[:most]) + (f"; and {len(faults) - most} more" if faults[most:] else "")
