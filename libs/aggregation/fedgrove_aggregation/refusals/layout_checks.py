"""Finds what is wrong with a lane from its labels, layouts and weightings alone."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from fedgrove_aggregation.operations.catalog import Operation
from fedgrove_aggregation.refusals.messages import Finding, Sender, name_fields, name_leaves
from fedgrove_aggregation.services import Method
from fedgrove_schema.layout import Field, Layout, name_order
from fedgrove_schema.refusals import Reason

_MOST_LABELS = 8
_ASPECTS: dict[Reason, Callable[[Field], str]] = {
    "shape_mismatch": lambda field: f"shape {field.shape}",
    "dtype_mismatch": lambda field: f"dtype {field.type_name}",
}


def mixed_labels(senders: Sequence[Sender]) -> Finding | None:
    by_label: dict[str | None, list[Sender]] = defaultdict(list)
    for sender in senders:
        by_label[sender.label].append(sender)
    if len(by_label) == 1:
        return None
    asked = [
        f"{'no label' if label is None else repr(label)} from {name_leaves(group)}"
        for label, group in islice(by_label.items(), _MOST_LABELS)
    ]
    return Finding("label_mismatch", f"the uploads have {'; '.join(asked)}", [], senders)


class LayoutCheck:
    """Checks a lane's uploads, given in order of arrival. Equal layouts are checked only once."""

    def __init__(self, senders: Sequence[Sender], run_layout: Layout | None = None) -> None:
        self.senders = senders
        self.min_sites = max(sender.min_sites for sender in senders)
        self._run_layout = run_layout
        alike: dict[str, list[Sender]] = defaultdict(list)
        for sender in senders:
            alike[sender.layout.signature].append(sender)
        self._groups = list(alike.values())
        #: Each field as it is in the run's model or, if it is not there, as it was first sent.
        self.fields: dict[str, Field] = {}
        for group in reversed(self._groups):
            self.fields |= group[0].layout.by_name
        self.fields |= run_layout.by_name if run_layout else {}
        self._names = sorted(self.fields, key=name_order)

    def disagreements(self, method: Method) -> list[Finding]:
        """Return the differences in fields, shapes and dtypes that make combining impossible."""
        found = [*self._presence(method), *self._mismatches()]
        if absent := sorted(method.assigned - self.fields.keys()):
            text = f"{name_fields(absent)} assigned in field_primitives, but sent by no leaf"
            found.append(Finding("field_absent", text, absent, ()))
        return found

    def counted(self, method: Method) -> Sequence[Sender]:
        """Return the senders that count in every field of the result."""
        operations = map(method.operation_for, self._names)
        if any(operation and operation.weighted for operation in operations):
            return [sender for sender in self.senders if sender.weighting]
        return self.senders

    def misfits(self, method: Method) -> list[Finding]:
        """Return where an operation lacks weightings or sites, or does not fit its field."""
        weightless = not any(sender.weighting for sender in self.senders)
        unweighted = [] if weightless else [each for each in self.senders if each.unweighted]
        lack = f"{name_leaves(unweighted)} sent none" if unweighted else "they total 0"
        faults: dict[tuple[Reason, str], list[str]] = defaultdict(list)
        for name in self._names:
            if (operation := method.operation_for(name)) is None:
                continue
            if operation.weighted and (weightless or unweighted):
                why = f"{operation.name} needs weightings, and {lack}"
                faults["zero_weighting", why].append(name)
            if unfit := _unfit(operation, self.fields[name]):
                faults["unsupported_operation", unfit].append(name)
        blamed = {"zero_weighting": unweighted or self.senders}
        found = [
            Finding(reason, f"{name_fields(names)}: {why}", names, blamed.get(reason, self.senders))
            for (reason, why), names in faults.items()
        ]
        if 0 < len(counted := self.counted(method)) < self.min_sites:
            text = f"the result needs {self.min_sites} sites, and has only {name_leaves(counted)}"
            found.append(Finding("too_few_sites", text, [], self.senders))
        return found

    def _presence(self, method: Method) -> Iterator[Finding]:
        expected = self._run_layout.by_name if self._run_layout else self.fields
        cases: dict[tuple[bool, bool, tuple[bool, ...]], list[str]] = defaultdict(list)
        for name in self._names:
            sent = tuple(name in group[0].layout.by_name for group in self._groups)
            cases[method.operation_for(name) is None, name in expected, sent].append(name)
        for (unassigned, belongs, sent), names in cases.items():
            have = self._members(sent)
            lack = self._members([not flag for flag in sent])
            fields, involved = name_fields(names), [*lack, *have]
            if unassigned:
                text = f"no operation is assigned to {fields}, sent by {name_leaves(have)}"
                yield Finding("unassigned_field", text, names, have)
            if lack:
                others = f"sent by {name_leaves(have)}" if have else "part of this run's model"
                text = f"{fields} not sent by {name_leaves(lack)}, but {others}"
                advice = "; assigning an operation will not help" if unassigned else ""
                yield Finding("field_missing", text + advice, names, involved)
            elif not belongs:
                text = f"{fields} sent by {name_leaves(have)}, but not part of this run's model"
                yield Finding("field_missing", text, names, involved)

    def _mismatches(self) -> Iterator[Finding]:
        if len(self._groups) == 1 and not self._run_layout:
            return
        for reason, aspect in _ASPECTS.items():
            cases: dict[tuple[str, str, tuple[str | None, ...]], list[str]] = defaultdict(list)
            for name in self._names:
                fields = (group[0].layout.by_name.get(name) for group in self._groups)
                seen = tuple(field and aspect(field) for field in fields)
                expected = aspect(self.fields[name])
                for found in dict.fromkeys(seen):
                    if found and found != expected:
                        cases[expected, found, seen].append(name)
            for (expected, found, seen), names in cases.items():
                odd = self._members([each == found for each in seen])
                usual = self._members([each == expected for each in seen])
                source = f"from {name_leaves(usual)}" if usual else "in this run's model"
                text = (
                    f"{name_fields(names)} with {found} from {name_leaves(odd)}, "
                    f"but {expected} {source}"
                )
                yield Finding(reason, text, names, [*odd, *usual])

    def _members(self, chosen: Sequence[bool]) -> list[Sender]:
        return [s for group, flag in zip(self._groups, chosen, strict=True) if flag for s in group]


def _unfit(operation: Operation, field: Field) -> str | None:
    if field.dtype.kind not in operation.kinds:
        return f"{operation.name} cannot combine dtype {field.type_name}"
    if operation.shapes and field.shape != operation.shapes[0]:
        return f"{operation.name} takes shape {operation.shapes[0]}, not {field.shape}"
    return None


def differences(layout: Layout, expected: Layout, most: int = 5) -> str:
    """Say how one upload's layout departs from its run's."""
    faults = []
    if missing := [name for name in expected.by_name if name not in layout.by_name]:
        faults.append(f"it lacks {name_fields(missing)}")
    if extra := [name for name in layout.by_name if name not in expected.by_name]:
        faults.append(f"it adds {name_fields(extra)}")
    faults += [
        f"{field.name!r} has {aspect(field)}, not {aspect(usual)}"
        for field in layout.fields
        if (usual := expected.by_name.get(field.name))
        for aspect in _ASPECTS.values()
        if aspect(field) != aspect(usual)
    ]
    return "; ".join(faults[:most]) + (f"; and {len(faults) - most} more" if faults[most:] else "")
