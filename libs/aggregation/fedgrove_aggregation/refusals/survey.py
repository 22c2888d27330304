"""Which fields a lane's sites send, and the form in which each field ought to come."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

from fedgrove_aggregation.bundles import suggested_operation
from fedgrove_aggregation.operations.catalog import OPERATIONS, Operation
from fedgrove_aggregation.refusals.findings import Sender, Step, by_name, commonest
from fedgrove_aggregation.services import Method
from fedgrove_schema.layout import Field, Layout, name_order


class Survey:
    """Sites with equal layouts form a group, so the work grows with groups and not with sites."""

    def __init__(self, senders: Sequence[Sender], method: Method, model: Layout | None) -> None:
        self.senders, self.method, self.model = senders, method, model
        self.min_sites = max(sender.min_sites for sender in senders)
        alike: dict[str, list[Sender]] = {}
        for sender in by_name(senders):
            alike.setdefault(sender.layout.signature, []).append(sender)
        #: The largest group comes first, and then the one with the most fields.
        self.groups = sorted(alike.values(), key=lambda g: (-len(g), -len(g[0].layout.fields)))
        self._layouts = [group[0].layout.by_name for group in self.groups]
        #: Each field as it is in the run's model, or else as its operation and most sites have it.
        self.fields: dict[str, Field] = dict(self._layouts[0])
        if len(self.groups) > 1:
            sent = {name for layout in self._layouts for name in layout}
            self.fields = {name: self._usual_form(name) for name in sent}
        self.fields |= model.by_name if model else {}
        self.names = sorted(self.fields, key=name_order)

    @cached_property
    def partial(self) -> set[str]:
        """The fields that some site lacks."""
        return self.fields.keys() - set(self._layouts[0]).intersection(*self._layouts[1:])

    def forms(self, name: str) -> list[Field | None]:
        """Return the field as each group sends it."""
        return [layout.get(name) for layout in self._layouts]

    def members(self, chosen: Iterable[object]) -> list[Sender]:
        """Return the sites of the groups whose flag is true."""
        return [s for group, flag in zip(self.groups, chosen, strict=True) if flag for s in group]

    def is_tied(self, name: str, aspect: Callable[[Field], str]) -> bool:
        """Return whether nothing tells which of the sites have this aspect of a field right."""
        if self.model and name in self.model.by_name:
            return False
        return commonest(self._votes(self._candidates(name), aspect)) is None

    def fitting(self, name: str) -> tuple[str, ...]:
        """Return the operations that these uploads allow for a field."""
        return tuple(
            operation.name
            for operation in OPERATIONS.values()
            if not unfit(operation, self.fields[name])
            and (self._is_weighted or not operation.weighted)
        )

    def assigning(self, names: Sequence[str]) -> Step:
        """Return the step that gives these fields operations, in place of any that they have."""
        fitting = {name: self.fitting(name) for name in names}
        blank = (name for name in names if name not in self.method.assigned)
        known = {n: each for n in blank if (each := suggested_operation(n)) and each in fitting[n]}
        return Step(
            "assign an operation to {fields}",
            names,
            assign=known,
            choose={name: each for name, each in fitting.items() if name not in known},
        )

    @cached_property
    def _is_weighted(self) -> bool:
        counted = sum(bool(sender.weighting) for sender in self.senders)
        return counted >= self.min_sites and not any(each.unweighted for each in self.senders)

    def _usual_form(self, name: str) -> Field:
        candidates = self._candidates(name)
        if None in self.forms(name):  # The sites that lack it need another site's form to copy.
            form = self._votes(candidates, form_of).most_common(1)[0][0]
            return next(field for field, _ in candidates if form_of(field) == form)
        shape = self._votes(candidates, lambda field: field.shape).most_common(1)[0][0]
        # A tie goes to the widest type, to which the other sites can change without loss.
        candidates.sort(key=lambda each: _width(each[0]), reverse=True)
        kind = self._votes(candidates, lambda field: field.type_name).most_common(1)[0][0]
        return next(f for f, _ in candidates if f.type_name == kind)._replace(shape=shape)

    def _candidates(self, name: str) -> list[tuple[Field, int]]:
        """Return the forms sent, each with its number of sites. Those that fit outrank the rest."""
        sent = [(f, len(g)) for f, g in zip(self.forms(name), self.groups, strict=True) if f]
        operation = self.method.operation_for(name)
        return [each for each in sent if not (operation and unfit(operation, each[0]))] or sent

    @staticmethod
    def _votes[Value](
        candidates: Iterable[tuple[Field, int]], aspect: Callable[[Field], Value]
    ) -> Counter[Value]:
        votes = Counter[Value]()
        for field, sites in candidates:
            votes[aspect(field)] += sites
        return votes


def _width(field: Field) -> tuple[int, int]:
    return "buifc".find(field.dtype.kind), field.dtype.itemsize


def form_of(field: Field) -> tuple[tuple[int, ...], str]:
    return field.shape, field.type_name


def unfit(operation: Operation, field: Field) -> str | None:
    if field.dtype.kind not in operation.kinds:
        return f"{operation.name} cannot combine dtype {field.type_name}"
    if operation.shapes and field.shape != operation.shapes[0]:
        return f"{operation.name} takes shape {operation.shapes[0]}, not {field.shape}"
    return None
