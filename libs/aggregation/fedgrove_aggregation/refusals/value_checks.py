"""Collects the errors that show only in the values, and traces them to fields and leaves."""

from collections import defaultdict
from collections.abc import Sequence
from os.path import commonprefix

import numpy as np

from fedgrove_aggregation.plan import FieldRange
from fedgrove_aggregation.refusals.findings import (
    Finding,
    Sender,
    Step,
    name_fields,
    name_leaves,
    odd_ones,
)
from fedgrove_aggregation.services import Method
from fedgrove_schema.layout import Array
from fedgrove_schema.names import quoted
from fedgrove_schema.refusals import Reason

_MOST_VALUES, _MOST_VERSIONS, _MOST_CHARACTERS, _MOST_QUOTED_FIELDS = 16, 6, 300, 8

_MATCH = "have every site send the same value of {fields}"
_SMALLER = "send smaller values of {fields} or, if they are right, have every site send floats"
_FINITE = "send values of {fields} that are finite and not far too large"
_SLOWER = ". If the server's step made them so, stop the run and lower its learning rate"
_RECENTRE = (
    "have every site send {fields} as [count, sum, sum of squares], with counts that total more "
    "than 0. If the records are close together for their size, rounding has lost their variance: "
    "send whole numbers as integers, subtract the same constant at every site and sum in float64, "
    "or use describe"
)


class BadValues:
    def __init__(self, senders: Sequence[Sender]) -> None:
        """`senders` are in the order of the rows."""
        self._senders = senders
        self._quotes: dict[str, str] = {}
        #: For each field that must match, a number per row. Rows that agree have the same number.
        self._camps: dict[str, Array] = {}
        #: For each other field, which rows hold the largest values where it went wrong.
        self._largest: dict[Reason, dict[str, Array]] = defaultdict(dict)
        self._infinite: dict[str, Array] = {}

    def __bool__(self) -> bool:
        return bool(self._camps or self._largest)

    def note(self, reason: Reason, part: FieldRange, values: Array, bad: Array) -> None:
        """Record that the columns marked in `bad` cannot be combined."""
        name = part.name
        if reason == "must_match":
            if name not in self._camps and len(self._quotes) < _MOST_QUOTED_FIELDS:
                self._quotes[name] = self._versions(part, values, bad)
            self._camps[name] = _split(self._camps.get(name), values[:, bad])
            return
        # The other rows together are smaller than the largest, so they cannot overflow alone.
        sizes = np.abs(values[:, bad].astype(np.result_type(values, np.float64)))
        largest = (sizes >= sizes.max(axis=0) / len(sizes)).any(axis=1)
        self._largest[reason][name] = largest | self._largest[reason].get(name, False)
        self._infinite[name] = np.isinf(sizes).any(axis=1) | self._infinite.get(name, False)

    def findings(self, method: Method) -> list[Finding]:
        found = [self._mismatch(name) for name in self._camps]
        if names := list(self._largest.get("overflow", ())):
            text = f"the sum of {name_fields(names)} does not fit a 64-bit integer"
            large = self._rows(self._largest["overflow"], names)
            step = Step(f"have each site {_SMALLER}", names, f"have {{sites}} {_SMALLER}", large)
            found.append(Finding("overflow", text, names, self._senders, large, [step]))
        if names := list(self._largest.get("non_finite", ())):
            found.append(self._non_finite(names, method))
        return found

    def _mismatch(self, name: str) -> Finding:
        senders = self._senders
        odd = odd_ones(senders, self._camps[name].tolist())
        specific = "have {sites} send the same value of {fields} as the other sites"
        step = Step(_MATCH, [name], specific if len(odd) < len(senders) else "", odd)
        text = f"the sites disagree about {quoted(name)}{self._quotes.get(name, '')}"
        return Finding("must_match", text, [name], senders, odd, [step])

    def _non_finite(self, names: list[str], method: Method) -> Finding:
        infinite = self._rows(self._infinite, names)
        text = f"{name_fields(names)} would be infinite or undefined in the result"
        text += f"; infinities came from {name_leaves(infinite)}" if infinite else ""
        # An operation of its own shape, such as `pooled_variance`, also fails on finite values.
        undefined = {
            name: None
            for name in names
            if (operation := method.operation_for(name))
            and operation.shapes
            and not self._infinite[name].any()
        }
        wild = [name for name in names if name not in undefined]
        large = self._rows(self._largest["non_finite"], wild)
        cure = _FINITE + (_SLOWER if method.step and not infinite else "")
        steps = [
            Step(f"have every site {cure}", wild, f"have {{sites}} {cure}", large),
            Step(_RECENTRE, list(undefined)),
        ]
        return Finding("non_finite", text, names, infinite or self._senders, large, steps)

    def _rows(self, marks: dict[str, Array], names: Sequence[str]) -> list[Sender]:
        """Return the senders that are marked for any of these fields."""
        marked = np.any([marks[name] for name in names], axis=0)
        return [self._senders[row] for row in np.flatnonzero(marked).tolist()]

    def _versions(self, part: FieldRange, values: Array, bad: Array) -> str:
        """Quote each site's value, or for a long one the part from the first difference."""
        whole = part.length == self._senders[0].layout.by_name[part.name].size <= _MOST_VALUES
        first = 0 if whole else int(bad.argmax())
        versions: dict[str, list[Sender]] = defaultdict(list)
        for sender, row in zip(self._senders, values[:, first : first + _MOST_VALUES], strict=True):
            versions[repr(row.item() if whole and len(row) == 1 else row.tolist())].append(sender)
        rarest_first = sorted(versions.items(), key=lambda version: len(version[1]))
        shared = len(commonprefix(list(versions)))  # noqa: RUF071 - These are not paths.
        shown = [
            f"{name_leaves(senders)} = {_excerpt(value, shared)}"
            for value, senders in rarest_first[:_MOST_VERSIONS]
        ]
        if len(versions) > _MOST_VERSIONS:
            shown.append(f"and {len(versions) - _MOST_VERSIONS} other values")
        where = "" if whole else f", from element {part.start + first}"
        return f"{where}: {'; '.join(shown)}"


def _split(camps: Array | None, values: Array) -> Array:
    """Divide the camps further, so that only rows which also agree on these values share one."""
    if values.dtype.kind in "fc":
        values = values + 0  # This turns -0.0, which equals 0.0, into the same bytes.
    before = [0] * len(values) if camps is None else camps.tolist()
    numbers: dict[tuple[int, bytes], int] = {}
    keys = zip(before, (row.tobytes() for row in values), strict=True)
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.uint16)


def _excerpt(value: str, shared: int) -> str:
    """Shorten a long value around the first difference, which is `shared` characters in."""
    start = max(shared - _MOST_CHARACTERS // 2, 0) if len(value) > _MOST_CHARACTERS else 0
    stop = start + _MOST_CHARACTERS
    return f"{'...' * (start > 0)}{value[start:stop]}{'...' * (stop < len(value))}"
