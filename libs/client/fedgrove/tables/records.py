"""Picks the records out of the rows below a header, and keeps the first and last of them."""

from collections import deque
from collections.abc import Collection, Iterable, Sequence

from fedgrove.errors import InvalidInput

type Row = Sequence[object]
#: A row with its number.
type Record = tuple[int, Row]

FIRST_KEPT, LAST_KEPT = 3000, 20
#: These are no content: a byte order mark, and the end-of-file mark of DOS programs.
_PADDING = "\ufeff\x1a"


def is_blank(cell: object) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip().strip(_PADDING))


def width(row: Row) -> int:
    return sum(not is_blank(cell) for cell in row)


def word(cell: object) -> str:
    return str(cell).strip().strip(f'{_PADDING}"').casefold()


class Records:
    """With `ragged`, a row may leave out its empty last cells, and have notes beside it."""

    def __init__(self, header: Row, skipped: Collection[int] = (), ragged: bool = False) -> None:
        self._size, self._skipped, self._ragged = len(header), skipped, ragged
        self._named = max((i for i, c in enumerate(header, 1) if not is_blank(c)), default=0)
        self._names = [word(cell) for cell in header if not is_blank(cell)]
        self._known = set(self._names)
        self.first: list[Record] = []
        #: These never overlap the first, and are left empty if the table's end was not seen.
        self.last: deque[Record] = deque(maxlen=LAST_KEPT)
        self.count = 0

    def among(self, rows: Iterable[Record]) -> list[Record]:
        records = [each for each in rows if self._is_record(*each)]
        room = FIRST_KEPT - self.count if len(self.first) == self.count else 0
        self.first += records[:room]
        self.last += records[room:][-LAST_KEPT:]
        self.count += len(records)
        return records

    def pass_over(self, count: int) -> None:
        """Count records that were read in bulk."""
        self.count += count
        self.last.clear()

    def _is_record(self, number: int, row: Row) -> bool:
        for first in row:
            if not is_blank(first):
                break
        else:
            return False
        if number in self._skipped or self._is_heading(number, row, word(first)):
            return False
        if not self._ragged and (len(row) < self._named or width(row[self._size :])):
            raise misshapen(number, row, self._size)
        return True

    def _is_heading(self, number: int, row: Row, first: str) -> bool:
        """Headers repeat where two exports were joined, and SQL clients underline theirs."""
        # A lone name may be a value instead.
        if self._named < 2 or not (first in self._known or first.startswith("--")):
            return False
        words = [word(cell) for cell in row if not is_blank(cell)]
        if words != self._names and sorted(words) == sorted(self._names):
            raise InvalidInput(
                f"Row {number} repeats the header in another order; put the columns in one order."
            )
        return words == self._names or (len(words) > 1 and not "".join(words).strip("-"))


def misshapen(number: int, row: Row, columns: int) -> InvalidInput:
    return InvalidInput(
        f"Row {number} has {len(row)} cells for {columns} columns, so its values may be in the "
        f"wrong ones; correct it or, if it is a note, leave it out with `skip_rows={number}`."
    )
