"""Finds the fields that lack an operation, or that some or all of a lane's sites did not send."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fedgrove_aggregation.refusals.findings import Finding, Sender, Step, name_fields, name_leaves
from fedgrove_aggregation.refusals.survey import Survey, form_of

_REMOVE = "remove the operation of {fields}"


class _Case(NamedTuple):
    """Fields that the same sites send and the same sites lack."""

    names: list[str]
    have: list[Sender]
    lack: list[Sender]
    unassigned: bool
    #: Whether the sites should send them. None if nothing tells.
    belongs: bool | None
    #: Whether the group of sites that breaks ties sends them.
    led: bool

    @property
    def kept(self) -> bool:
        return self.led if self.belongs is None else self.belongs


def presence(survey: Survey) -> Iterator[Finding]:
    cases = _cases(survey)
    # A way out must leave the sites something to send.
    if not any(case.kept for case in cases):
        cases = [case._replace(belongs=None) for case in cases]
    has_two_ways = not survey.model and any(not (case.lack and case.kept) for case in cases)
    for case in cases:
        if case.unassigned:
            text = f"no operation is assigned to {name_fields(case.names)}, sent by "
            text = "" if case.lack else text + name_leaves(case.have)
            steps = [survey.assigning(case.names)]
            yield Finding("unassigned_field", text, case.names, case.have, steps=steps)
        if case.lack or not case.kept:
            yield _missing(survey, case, has_two_ways)
    if absent := sorted(survey.method.assigned - survey.fields.keys()):
        text = f"{name_fields(absent)} assigned in field_primitives, but sent by no leaf"
        step = Step(f"{_REMOVE}, or have every site send {{fields}}", absent, remove=absent)
        yield Finding("field_absent", text, absent, (), steps=[step])


def _cases(survey: Survey) -> list[_Case]:
    method, model = survey.method, survey.model
    alike: dict[tuple[bool, bool, tuple[bool, ...]], list[str]] = defaultdict(list)
    for name in survey.names:
        expected = name in (model.by_name if model else method.assigned)
        sent = tuple(map(bool, survey.forms(name)))
        alike[method.operation_for(name) is None, expected, sent].append(name)
    # The assignments say nothing about a call whose fields bring their own operations.
    is_settled = bool(method.assigned) and not any(s.layout.is_fixed for s in survey.senders)
    cases = []
    for (unassigned, expected, sent), names in alike.items():
        have, lack = survey.members(sent), survey.members(not flag for flag in sent)
        belongs: bool | None = len(have) > len(lack)
        if model or (expected and is_settled):
            belongs = expected
        elif len(have) == len(lack) and not is_settled:
            belongs = None
        cases.append(_Case(names, have, lack, unassigned, belongs, sent[0]))
    return cases


def _missing(survey: Survey, case: _Case, has_two_ways: bool) -> Finding:
    names, have, lack = case.names, case.have, case.lack
    if case.kept:
        others = f"sent by {name_leaves(have)}" if have else "part of this run's model"
        text = f"{name_fields(names)} not sent by {name_leaves(lack)}, but {others}"
    else:
        others = "not part of this run's model" if survey.model else f"not by {name_leaves(lack)}"
        text = f"{name_fields(names)} sent by {name_leaves(have)}, but {others}"
    ways = [_keeping(survey, case), _dropping(survey, case)]
    steps, instead = ways if case.kept else reversed(ways)
    at_fault = {True: lack, False: have, None: [*lack, *have]}[case.belongs]
    return Finding(
        "field_missing", text, names, [*lack, *have], at_fault, steps, instead * has_two_ways
    )


def _keeping(survey: Survey, case: _Case) -> list[Step]:
    """Return the steps by which every site sends the fields, and each has an operation."""
    usual = {name: form_of(survey.fields[name]) for name in case.names}
    layouts = (group[0].layout.by_name for group in survey.groups)
    changing = survey.members(
        any(name not in sent or form_of(sent[name]) != form for name, form in usual.items())
        for sent in layouts
    )
    source = "it is in the run's model" if survey.model else "the other sites do"
    everyone = len(changing) == len(survey.senders) and not survey.model
    send = Step(
        "have every site send {fields}, in the same shape and type",
        case.names,
        "" if everyone else f"have {{sites}} send {{fields}} as {source}",
        changing,
    )
    if not survey.method.assignable:
        return [send]
    good = _good_operations(survey, case.names)
    return [send._replace(assign=good), survey.assigning([n for n in case.names if n not in good])]


def _dropping(survey: Survey, case: _Case) -> list[Step]:
    """Return the steps by which no site sends the fields, and none has an operation."""
    names, assigned = case.names, survey.method.assigned
    stop = Step(
        "have no site send {fields}", names, "have {sites} stop sending {fields}", case.have
    )
    remove = names if survey.method.assignable else ()
    return [stop, Step(_REMOVE, [name for name in names if name in assigned], remove=remove)]


def _good_operations(survey: Survey, names: Sequence[str]) -> dict[str, str]:
    saved = {name: survey.method.operation_for(name) for name in names}
    return {n: each.name for n, each in saved.items() if each and each.name in survey.fitting(n)}
