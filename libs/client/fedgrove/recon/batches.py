"""A client's data: batches of inputs and labels."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from fedgrove_schema.layout import Array


class Batch(NamedTuple):
    #: Whatever the model takes.
    x: Any
    #: One label, or one row of labels, per example.
    y: Array


#: One client's batches, each a pair `(x, y)` or a mapping with those two keys.
type Dataset = Iterable[Any]


def in_batches(x: Any, y: Any, batch_size: int) -> list[Batch]:
    """Cut examples into batches, in order. The last one may be short."""
    if batch_size < 1:
        raise ValueError(f"batch_size must be at least 1, found {batch_size}")
    if len(x) != len(y):
        raise ValueError(f"x and y must be equally long, found {len(x)} and {len(y)}")
    labels = np.asarray(y)
    return [
        Batch(x[start : start + batch_size], labels[start : start + batch_size])
        for start in range(0, len(labels), batch_size)
    ]


def read_batches(dataset: Dataset) -> list[Batch]:
    """Return the batches that hold an example, reading `dataset` once."""
    return [batch for batch in map(_as_batch, dataset) if len(batch.y)]


def _as_batch(element: Any) -> Batch:
    match element:
        case Batch(y=np.ndarray(ndim=dimensions)) if dimensions:
            return element
        # An array matches a sequence pattern too, and its two rows would pass for x and y.
        case (x, y) | {"x": x, "y": y} if not isinstance(element, np.ndarray):
            labels = np.asarray(y)
            if not labels.ndim:
                raise ValueError(
                    "a batch's y must hold one label per example, found a scalar; "
                    "in_batches(x, y, batch_size) turns examples into batches"
                )
            return Batch(x, labels)
    found = f"keys {list(element)}" if isinstance(element, Mapping) else type(element).__name__
    raise TypeError(
        "a client's dataset must yield batches, each a pair (x, y) or a mapping with the keys "
        f"'x' and 'y', found {found}"
    )
