"""Which sites take part in a column, and with how many values."""

from typing import TypedDict

from fedgrove.analytics.messages import Message, Pooled, integer
from fedgrove.analytics.records import HeldCategories, HeldNumbers


class Attendance(TypedDict):
    count: int
    missing: int
    sites: int
    withheld: int


def attend[Held: (HeldNumbers, HeldCategories)](held: Held, min_count: int) -> tuple[Held, Message]:
    """Return the data that the site may share, and the message with its counts.

    A site with fewer than `min_count` values shares none of them.
    """
    withheld = 0 < held.count < min_count
    shared = type(held)() if withheld else held
    return shared, {
        "count": integer("sum", shared.count),
        "missing": integer("sum", shared.missing),
        "sites": integer("sum", shared.count > 0),
        "withheld": integer("sum", withheld),
    }


def attendance(pooled: Pooled) -> Attendance:
    return Attendance(
        count=int(pooled["count"]),
        missing=int(pooled["missing"]),
        sites=int(pooled["sites"]),
        withheld=int(pooled["withheld"]),
    )
