"""Collects the errors that show only in the values, and traces them to fields and leaves."""

from collections import defaultdict
from collections.abc import Sequence
from os.path import commonprefix

import numpy as np

from fedgrove_aggregation.plan import FieldRange
from fedgrove_aggregation.refusals.messages import Finding, Sender, name_fields, name_leaves
from fedgrove_schema.layout import Array
from fedgrove_schema.refusals import Reason

_MOST_VALUES, _MOST_VERSIONS, _MOST_CHARACTERS, _MOST_QUOTED_FIELDS = 16, 6, 300, 8


class BadValues:
    def __init__(self, senders: Sequence[Sender]) -> None:
        """`senders` are in the order of the rows."""
        self._senders = senders
        self._fields: dict[Reason, dict[str, str | None]] = defaultdict(dict)
        self._infinite = np.zeros(len(senders), bool)

    def __bool__(self) -> bool:
        return bool(self._fields)

    def note(self, reason: Reason, part: FieldRange, values: Array, bad: Array) -> None:
        """Record that the columns marked in `bad` cannot be combined."""
        noted = self._fields[reason]
        if reason == "non_finite":
            self._infinite |= np.isinf(values[:, bad]).any(axis=1)
        if part.name not in noted:
            quote = reason == "must_match" and len(noted) < _MOST_QUOTED_FIELDS
            noted[part.name] = self._versions(part, values, bad) if quote else None

    def findings(self) -> list[Finding]:
        found = []
        for name, versions in self._fields.get("must_match", {}).items():
            text = f"the sites disagree about {name!r}{versions or ''}"
            found.append(Finding("must_match", text, [name], self._senders))
        if names := list(self._fields.get("overflow", ())):
            text = f"the sum of {name_fields(names)} does not fit a 64-bit integer"
            found.append(Finding("overflow", text, names, self._senders))
        if names := list(self._fields.get("non_finite", ())):
            infinite = [self._senders[row] for row in np.flatnonzero(self._infinite).tolist()]
            text = f"{name_fields(names)} would be infinite or undefined in the result"
            text += f"; infinities came from {name_leaves(infinite)}" if infinite else ""
            found.append(Finding("non_finite", text, names, infinite or self._senders))
        return found

    def _versions(self, part: FieldRange, values: Array, bad: Array) -> str:
        """Quote each site's value, or for a long one the part from the first difference."""
        whole = part.length == self._senders[0].layout.by_name[part.name].size <= _MOST_VALUES
        first = 0 if whole else int(bad.argmax())
        versions: dict[str, list[Sender]] = defaultdict(list)
        for sender, row in zip(self._senders, values[:, first : first + _MOST_VALUES], strict=True):
            versions[repr(row.item() if whole and len(row) == 1 else row.tolist())].append(sender)
        rarest_first = sorted(versions.items(), key=lambda version: len(version[1]))
        shared = len(commonprefix(list(versions)))  # noqa: RUF071 - These are not paths.
        quoted = [
            f"{name_leaves(senders)} = {_excerpt(value, shared)}"
            for value, senders in rarest_first[:_MOST_VERSIONS]
        ]
        if len(versions) > _MOST_VERSIONS:
            quoted.append(f"and {len(versions) - _MOST_VERSIONS} other values")
        where = "" if whole else f", from element {part.start + first}"
        return f"{where}: {'; '.join(quoted)}"


def _excerpt(value: str, shared: int) -> str:
    """Shorten a long value around the first difference, which is `shared` characters in."""
    start = max(shared - _MOST_CHARACTERS // 2, 0) if len(value) > _MOST_CHARACTERS else 0
    stop = start + _MOST_CHARACTERS
    return f"{'...' * (start > 0)}{value[start:stop]}{'...' * (stop < len(value))}"
