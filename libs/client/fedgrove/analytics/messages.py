"""What a column adds to one round, and how all columns' parts travel as a few fields."""

from collections import defaultdict
from collections.abc import Callable, Generator, Mapping
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np

from fedgrove_schema.layout import Array, fixed_name

T = TypeVar("T")


class Part(NamedTuple):
    operation: Literal["sum", "min", "max"]
    values: Array
    #: Returns what the values say, for the log, if they do not speak for themselves.
    meaning: Callable[[], Any] | None = None


class BinCounts(NamedTuple):
    """Asks for the site's counts above each edge and up to the next. The first bin has no floor."""

    edges: Array


Message: TypeAlias = dict[str, Part | BinCounts]
Pooled: TypeAlias = dict[str, Array]
#: One column's side of the job: it yields a message per round, and is sent the pooled values.
#: What it asks next depends on pooled values alone, which keeps all sites in step.
Dialogue: TypeAlias = Generator[Message, Pooled, T]


def integer(operation: Literal["sum", "min", "max"], value: float) -> Part:
    return Part(operation, np.array(value, np.int64))


def real(operation: Literal["sum", "min", "max"], value: float) -> Part:
    return Part(operation, np.array(value, np.float64))


def counted(edges: Array, up_to: Array) -> Part:
    counts = np.diff(up_to, prepend=0)

    def filled_bins() -> list[dict[str, Any]]:
        bounds = [None, *edges.tolist()]
        return [
            {"above": bounds[index], "up_to": bounds[index + 1], "count": int(counts[index])}
            for index in np.flatnonzero(counts).tolist()
        ]

    return Part("sum", counts, filled_bins)


def pack(parts: Mapping[str, Mapping[str, Part]]) -> dict[str, Array]:
    """Join the columns' parts of the same label end to end."""
    pieces = defaultdict(list)
    for message in parts.values():
        for label, part in message.items():
            pieces[fixed_name(part.operation, label)].append(part.values.reshape(-1))
    return {name: np.concatenate(each) for name, each in pieces.items()}


def unpack(
    parts: Mapping[str, Mapping[str, Part]], fields: Mapping[str, Array]
) -> dict[str, Pooled]:
    rest = dict(fields)
    pooled: dict[str, Pooled] = {column: {} for column in parts}
    for column, message in parts.items():
        for label, (operation, values, _) in message.items():
            name = fixed_name(operation, label)
            pooled[column][label] = rest[name][: values.size].reshape(values.shape)
            rest[name] = rest[name][values.size :]
    return pooled
