"""What a column adds to one round, and how all columns' parts travel as a few fields."""

from collections import defaultdict
from collections.abc import Callable, Generator, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from fedgrove.analytics.counting import BinCounts
from fedgrove_aggregation.operations.tallies import as_tallies
from fedgrove_schema.layout import Array, fixed_name


class Part(NamedTuple):
    operation: Literal["sum", "min", "max", "tally"]
    values: Array
    #: Returns the values in readable form for the log, if they are encoded.
    meaning: Callable[[], Any] | None = None


type Message = dict[str, Part | BinCounts]
type Pooled = dict[str, Array]
#: One column's protocol: a generator that yields a message per round, and is sent the pooled
#: values. Its next message depends only on pooled values, which keeps all sites in step.
type Dialogue[T] = Generator[Message, Pooled, T]


def integer(operation: Literal["sum", "min", "max"], value: float) -> Part:
    return Part(operation, np.array(value, np.int64))


def real(operation: Literal["sum", "min", "max"], value: float) -> Part:
    return Part(operation, np.array(value, np.float64))


def counted(asked: BinCounts, up_to: Array) -> Part:
    """`up_to` is how many of the site's values are at or below each of the edges."""
    counts = asked.pieces(up_to)
    if asked.fewest == 1:
        return Part("sum", np.concatenate(counts), lambda: asked.account(counts))
    rows = np.zeros((len(counts), max(map(len, counts))), np.int64)
    for row, pieces in zip(rows, counts, strict=True):
        row[: len(pieces)] = pieces
    return Part("tally", as_tallies(rows, asked.fewest), lambda: asked.account(counts))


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
