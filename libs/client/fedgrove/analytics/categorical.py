"""The rounds that count one column's categories, without naming the rare ones."""

from collections.abc import Collection, Iterator
from hashlib import blake2b
from itertools import count as attempts

import numpy as np

from fedgrove.analytics.attendance import attend, attendance
from fedgrove.analytics.description import Categories
from fedgrove.analytics.messages import Dialogue, Part, integer
from fedgrove.analytics.question import Question
from fedgrove.analytics.records import HeldCategories
from fedgrove_aggregation.operations.tallies import HIDDEN, as_tallies, running_totals
from fedgrove_schema.layout import Array

_SLOTS_PER_NAME, _MOST_SLOTS = 4, 16384


def describe_categories(
    name: str, held: HeldCategories, question: Question
) -> Dialogue[Categories]:
    held, message = attend(held, question.min_count)
    given = question.categories[name]
    known = set(given or ())
    # A name leaves a site only if that site alone holds it often enough.
    common = {each for each, count in held.counts.items() if count >= question.min_count}
    unknown = common if given is None else set()
    longest = integer("max", max((len(_encoded(each)) for each in unknown), default=0))
    pooled = yield message | {"longest_name": longest, "new_names": integer("sum", len(unknown))}
    present, width = attendance(pooled), -(-int(pooled["longest_name"]) // 4)

    for attempt in attempts():
        if not (waiting := int(pooled["new_names"])):
            break
        board = np.zeros((min(_SLOTS_PER_NAME * waiting, _MOST_SLOTS), width), np.int64)
        _post(board, unknown, attempt)
        known.update(
            _read((yield {"names": Part("max", board, sorted(unknown).copy)})["names"], attempt)
        )
        unknown -= known
        pooled = yield {"new_names": integer("sum", len(unknown))}

    own = {each: held.counts[each] for each in sorted(known)}
    counts = {}
    if own:
        tallies = as_tallies(np.array([list(own.values())]).T, question.min_count)
        pooled = yield {"categories": Part("tally", tallies, own.copy)}
        totals = zip(own, running_totals(pooled["categories"])[:, 0].tolist(), strict=True)
        counts = {each: n for each, n in sorted(totals, key=lambda t: -t[1]) if n != HIDDEN}
    return Categories(**present, counts=counts, other=present["count"] - sum(counts.values()))


def _post(board: Array, names: Collection[str], attempt: int) -> None:
    """Write each name into a few rows, four bytes to a cell, with a priority in the upper bits.

    The element-wise maximum over all sites then leaves one whole name in each row. A name that
    loses all its rows is posted again in the next round.
    """
    for name in names:
        priority, rows = _hashes(name, attempt)
        cells = np.frombuffer(_encoded(name).ljust(4 * board.shape[1], b"\0"), "<u4")
        for row in (each % len(board) for each in rows):
            np.maximum(board[row], cells.astype(np.int64) | priority << 32, out=board[row])


def _read(board: Array, attempt: int) -> Iterator[str]:
    for row in board[board[:, 0] > 0]:
        content = row.astype("<u4").tobytes()
        name = content[1 : 1 + content[0]].decode(errors="replace")
        # Otherwise two names of equal priority have mixed.
        if _hashes(name, attempt)[0] == row[0] >> 32:
            yield name


def _encoded(name: str) -> bytes:
    return bytes([len(name.encode())]) + name.encode()


def _hashes(name: str, attempt: int) -> tuple[int, list[int]]:
    digest = blake2b(f"{attempt} {name}".encode(), digest_size=20).digest()
    priority, *rows = np.frombuffer(digest, "<u4").tolist()
    return priority >> 1 | 1, rows
