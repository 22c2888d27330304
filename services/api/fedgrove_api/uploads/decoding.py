"""Checks an archive as it arrives, and turns it into a payload.

A payload is the fields' values end to end: inflated, little-endian and in C order. An aggregator
can therefore read any slice of it as one range of bytes.
"""

import math
import sys
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import NamedTuple, get_args

import numpy as np

from fedgrove_aggregation.services import FIXED
from fedgrove_api.uploads.transposing import Transposer
from fedgrove_backend.settings import Settings
from fedgrove_schema.archive.reader import ArchiveLimits, ArchiveReader, Entry
from fedgrove_schema.layout import (
    FIXED_PREFIX,
    PAYLOAD_KIND,
    RESERVED_NAMES,
    WEIGHTING,
    Array,
    DType,
    Field,
    Layout,
    PayloadKind,
)
from fedgrove_schema.problems import Invalid


class Contents(NamedTuple):
    layout: Layout
    kind: str
    weighting: float | None


class ArchiveDecoder:
    def __init__(self, settings: Settings, buffers: Collection[str]) -> None:
        inflated_bytes = settings.max_inflated_bytes or settings.max_upload_bytes
        limits = ArchiveLimits(settings.max_fields, inflated_bytes, settings.max_name_bytes)
        self._reader = ArchiveReader(limits)
        self._buffers = frozenset(buffers)
        self._fields: list[Field] = []
        self._reserved: dict[str, object] = {}
        self._entry: Entry
        self._transposer: Transposer | None = None
        #: The first bytes of a value whose rest is in the next piece.
        self._partial = b""

    def feed(self, chunk: memoryview) -> Iterator[memoryview]:
        """Yield the payload's next pieces. Empty ones let the caller yield to the event loop."""
        for item in self._reader.feed(chunk):
            if isinstance(item, Entry):
                self._begin(item)
                continue
            for values in self._whole_values(item):
                if self._entry.name in RESERVED_NAMES:
                    self._reserved[self._entry.name] = values.item()
                elif self._transposer:
                    yield from self._transposer.feed(self._checked(values))
                else:
                    yield self._checked(values).view(np.uint8).data

    def finish(self) -> Contents:
        self._reader.finish()
        if not self._fields:
            raise Invalid("The archive holds no fields; add at least one array.", "no_fields")
        return Contents(_layout(tuple(self._fields)), self._kind(), self._weighting())

    def _begin(self, entry: Entry) -> None:
        name, (dtype, shape, fortran_order) = self._entry = entry
        self._transposer = None
        if name in RESERVED_NAMES:
            kinds, what = ("iuf", "number") if name == WEIGHTING else ("US", "string")
            if dtype.kind not in kinds or math.prod(shape) != 1:
                raise Invalid(
                    f"The entry {name!r} must be one {what}, not {dtype.name} of shape {shape}.",
                    "bad_weighting" if name == WEIGHTING else "wrong_kind",
                )
            return
        field = Field(name, _little_endian(dtype), shape, name in self._buffers)
        self._fields.append(field)
        if fortran_order and field.size:
            self._transposer = Transposer(field)

    def _whole_values(self, piece: memoryview) -> Iterator[Array]:
        dtype = self._entry.header.dtype
        if self._partial:
            missing = dtype.itemsize - len(self._partial)
            self._partial, piece = self._partial + piece[:missing], piece[missing:]
            if len(self._partial) < dtype.itemsize:
                return
            yield np.frombuffer(self._partial, dtype)
        count = len(piece) // dtype.itemsize
        self._partial = bytes(piece[count * dtype.itemsize :])
        if count:
            yield np.frombuffer(piece, dtype, count)

    def _checked(self, values: Array) -> Array:
        field = self._fields[-1]
        values = values.astype(field.dtype, copy=False)
        kind = field.dtype.kind
        if kind in "fc" and _has_nan(values):
            raise Invalid(
                f"The field {field.name!r} contains NaN, which would spoil everyone's result; "
                "check the data or the training that produced it.",
                "nan_values",
            )
        if kind == "U" and values.view(np.uint32).max() > sys.maxunicode:
            raise Invalid(f"The field {field.name!r} is not valid text.", "bad_archive")
        return np.asarray(values.view(np.uint8) != 0) if kind == "b" else values

    def _kind(self) -> str:
        kind = self._reserved.get(PAYLOAD_KIND, "federated_learning")
        kind = kind.decode("latin-1") if isinstance(kind, bytes) else str(kind)
        if kind not in get_args(PayloadKind):
            raise Invalid(
                f"The payload kind {kind[:60]!r} is unknown; {PAYLOAD_KIND} must be "
                f"{' or '.join(get_args(PayloadKind))}.",
                "wrong_kind",
            )
        return kind

    def _weighting(self) -> float | None:
        weighting = self._reserved.get(WEIGHTING)
        if not isinstance(weighting, int | float):
            return None
        if not 0 <= weighting < math.inf:
            raise Invalid(
                f"The weighting is {weighting}; it must be finite and not negative.",
                "bad_weighting",
            )
        # An analytics archive says that it has no weighting with a 0.
        return float(weighting) if weighting or self._kind() == "federated_learning" else None


@lru_cache(maxsize=64)
def _little_endian(dtype: DType) -> DType:
    return np.dtype(dtype.str.replace(">", "<"))


def _has_nan(values: Array) -> bool:
    if values.dtype == np.float16:  # NumPy compares these in software, so look at the bits.
        return bool((values.view(np.uint16) & 0x7FFF).max() > 0x7C00)
    reals = values.view(values.real.dtype) if values.dtype.kind == "c" else values
    return math.isnan(reals[reals.argmax()])  # `argmax` takes a NaN for the largest value.


@lru_cache(maxsize=4)
def _layout(fields: tuple[Field, ...]) -> Layout:
    """Share one object between the uploads of a round, so that its digests are computed once."""
    layout = Layout(fields)
    for field in fields if layout.is_fixed else ():
        if FIXED.operation_for(field.name) is None:
            raise Invalid(
                f"Names that begin with {FIXED_PREFIX} are reserved, and {field.name!r} cannot be "
                "sent with or as one of them; rename your field.",
                "reserved_name",
            )
    return layout
