"""Cuts a lane's fields into windows of bounded size, whatever the size of the model."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fedgrove_aggregation.operations.catalog import Operation
from fedgrove_aggregation.services import Method
from fedgrove_schema.layout import DType, Field, Layout, name_order


class Recipe(NamedTuple):
    """How a field's values are combined."""

    dtype: DType
    #: This is None for a field that cannot be combined, whose round will be refused.
    operation: Operation | None
    #: Whether the server's step applies, rather than the plain mean.
    stepped: bool = False

    @property
    def result_dtype(self) -> DType:
        return self.operation.result_dtype(self.dtype) if self.operation else self.dtype


class FieldRange(NamedTuple):
    """Consecutive values of one field."""

    name: str
    start: int
    length: int


@dataclass
class Segment:
    """Neighbouring ranges with one recipe, so that many small fields cost one NumPy call."""

    recipe: Recipe
    ranges: list[FieldRange] = field(default_factory=list)
    length: int = 0

    def locate(self, start: int, stop: int) -> Iterator[tuple[FieldRange, slice]]:
        """Yield the field ranges in columns `start:stop`, each with its slice of them."""
        at = 0
        for name, first, length in self.ranges:
            low, high = max(at, start), min(at + length, stop)
            if low < high:
                yield (
                    FieldRange(name, first + low - at, high - low),
                    slice(low - start, high - start),
                )
            at += length


class Plan:
    """The fields of a lane whose layouts agree, in the result's order, each with its recipe."""

    def __init__(
        self, layouts: Sequence[Layout], method: Method, unfit: Iterable[str] = ()
    ) -> None:
        skipped = set(unfit)
        self.recipes: list[tuple[Field, Recipe]] = []
        for name in sorted(layouts[0].by_name, key=name_order):
            spellings = [layout.by_name[name] for layout in layouts]
            merged = max(spellings, key=lambda each: each.dtype.itemsize)
            merged = merged._replace(buffer=any(each.buffer for each in spellings))
            operation = None if name in skipped else method.operation_for(name)
            stepped = bool(method.step) and merged.dtype.kind in "fc" and not merged.buffer
            self.recipes.append((merged, Recipe(merged.dtype, operation, stepped)))
        self.result = Layout(_result_field(*pair) for pair in self.recipes)

    def windows(self, rows: int, slots: int, budget_bytes: int) -> Iterator[list[Segment]]:
        """Yield windows for which `rows` inputs, `slots` slots and the output fit the budget."""
        window: list[Segment] = []
        room = budget_bytes
        for each, recipe in self.recipes:
            cost = rows * each.dtype.itemsize + recipe.result_dtype.itemsize
            cost += slots * slot_dtype(each.dtype).itemsize
            whole = bool(recipe.operation and recipe.operation.shapes)
            start, size = 0, each.size
            while start < size:
                if room < cost and window:
                    yield window
                    window, room = [], budget_bytes
                length = size if whole else min(size - start, max(room // cost, 1))
                if whole or not window or window[-1].recipe != recipe:
                    window.append(Segment(recipe))
                window[-1].ranges.append(FieldRange(each.name, start, length))
                window[-1].length += length
                start += length
                room -= length * cost
        if window:
            yield window


def slot_dtype(dtype: DType) -> DType:
    return np.dtype(np.complex128 if dtype.kind == "c" else np.float64)


def slot_layout(model: Layout) -> Layout:
    """Return the layout of each of an optimizer's slots for this model."""
    return Layout(Field(f.name, slot_dtype(f.dtype), f.shape) for f in model.fields)


def _result_field(source: Field, recipe: Recipe) -> Field:
    shapes = recipe.operation and recipe.operation.shapes
    return source._replace(dtype=recipe.result_dtype, shape=shapes[1] if shapes else source.shape)
