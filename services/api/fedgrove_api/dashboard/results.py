"""A per-field result as tables: the statistics of `save_analytics` columns, and other fields."""

import asyncio
import io
import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from isal.isal_zlib import crc32

from fedgrove_aggregation import bundles
from fedgrove_aggregation.bundles import ColumnStatistics, suggested_operation
from fedgrove_api.dashboard import wording
from fedgrove_api.dashboard.paging import ListPage
from fedgrove_api.dashboard.visits import BranchVisit
from fedgrove_api.results import records
from fedgrove_backend.storage.errors import LostObject
from fedgrove_backend.storage.store import ObjectStore, StoredObject
from fedgrove_schema.layout import Array, fixed_operation
from fedgrove_schema.names import visible
from fedgrove_schema.operator_api import Aggregation
from fedgrove_schema.problems import Problem

_MOST_BYTES, _MOST_VALUES, _MOST_CHARACTERS = 16 * 1024**2, 12, 200


class Written(NamedTuple):
    text: str
    is_cut: bool


@dataclass(frozen=True)
class Tables:
    #: If there is nothing to show, this says why.
    note: str = ""
    columns: dict[str, ColumnStatistics] = field(default_factory=dict)
    #: Each other field's operation and values.
    fields: dict[str, tuple[str, Written]] = field(default_factory=dict)
    page: ListPage[str] | None = None

    @property
    def statistics(self) -> dict[str, list[str]]:
        """Each column's row of the table, in which a standard deviation not known is blank."""
        rows = {
            name: (each.n, each.missing, each.mean, each.std, each.min, each.max)
            for name, each in self.columns.items()
        }
        write = wording.numbers(value for row in rows.values() for value in row)
        return {name: ["" if math.isnan(v) else write(v) for v in rows[name]] for name in rows}

    @property
    def lacks_a_spread(self) -> bool:
        return any(math.isnan(each.std) for each in self.columns.values())

    @property
    def is_cut(self) -> bool:
        """Whether some field has more values or characters than are shown."""
        return any(written.is_cut for _, written in self.fields.values())


async def tabulate(visit: BranchVisit, found: Aggregation, page: int, size: int) -> Tables | None:
    """Return a result's tables, or None if the result is a model."""
    backend = visit.backend
    # The settings may have changed since, and the audit log has them as they were.
    operations = await backend.pool.fetchval(
        """
        SELECT detail -> 'service' -> 'field_primitives' FROM audit
        WHERE branch_id = $1 AND type LIKE 'branch.%' AND at <= $2 ORDER BY id DESC LIMIT 1
        """,
        *(visit.grant.id, found.finished_at),
    )
    if operations is None:
        return None
    try:
        stored = (await records.find(backend.pool, visit.grant.id, found.id, or_kept=True)).stored
        if stored.size > _MOST_BYTES:
            return Tables(f"At {wording.size(stored.size)}, it is too large to show; download it.")
        content = await backend.store.run(_fetch, backend.store, stored)
    except Problem as problem:
        return Tables(str(problem))
    except LostObject as loss:
        await records.mark_lost(backend, visit.grant.id, found.id, loss)
        return Tables("The stored result is missing or damaged; check the object store.")
    return await asyncio.to_thread(_tables, content, operations, page, size)


def _fetch(store: ObjectStore, stored: StoredObject) -> bytes:
    content = b"".join(bytes(piece) for _, piece in store.pieces(stored, range(stored.size)))
    if crc32(content) != stored.crc:
        raise LostObject(f"object {stored.id} fails its checksum")
    return content


def _tables(content: bytes, operations: dict[str, str], page: int, size: int) -> Tables:
    with np.load(io.BytesIO(content)) as archive:
        names = archive.files
        if all(map(fixed_operation, names)):
            if any(fixed_operation(name) != "sum" for name in names):
                return Tables(
                    "This is one step of describe, from which the sites derive their table."
                )
            rows = ListPage.of(names, page, size)
            totals = {
                name.partition(":")[2]: ("sum", _written(archive[name])) for name in rows.rows
            }
            return Tables(fields=totals, page=rows)
        # Under any other operations, a column's six fields would give plausible wrong numbers.
        pooled = [name for name in names if operations.get(name) == suggested_operation(name)]
        columns = {column: bundles.field_names(column) for column in bundles.columns_in(pooled)}
        bundled = {name for six in columns.values() for name in six}
        rows = ListPage.of([*columns, *(name for name in names if name not in bundled)], page, size)
        tables = Tables(page=rows)
        for index, name in enumerate(rows.rows, (rows.number - 1) * size):
            plain = columns[name] if index < len(columns) else [name]
            if index < len(columns) and (statistics := bundles.derive([archive[n] for n in plain])):
                tables.columns[name] = statistics
                continue
            for each in plain:
                tables.fields[each] = operations.get(each, ""), _written(archive[each])
    return tables


def _written(values: Array) -> Written:
    flat = values.reshape(-1)
    first, rest = flat[:_MOST_VALUES], flat[_MOST_VALUES:]
    is_cut = bool(rest.size)
    if first.dtype == np.float64:
        write = wording.numbers(first.tolist(), 12)
        # Commas separate the items.
        words = [write(v).replace(",", "") if np.isfinite(v) else str(v) for v in first.tolist()]
    else:
        texts = [str(each) for each in first]
        words = list(map(_shortened, texts))
        is_cut |= any(text[_MOST_CHARACTERS:] for text in texts)
    if values.size == 1:
        return Written(words[0], is_cut)
    more = f", … {rest.size:,} more" if rest.size else ""
    if rest.dtype.kind in "fc" and (unseen := np.count_nonzero(~np.isfinite(rest))):
        more += f", of which {unseen:,} not finite"
    shape = f" in the shape {values.shape}" if values.ndim > 1 else ""
    return Written(f"[{', '.join(words)}{more}]{shape}", is_cut)


def _shortened(text: str) -> str:
    rest = len(text) - _MOST_CHARACTERS
    more = f"… {wording.count(rest, 'more character')}" if rest > 0 else ""
    return visible(text[:_MOST_CHARACTERS]) + more
