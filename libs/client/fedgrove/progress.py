"""Shows progress bars for long transfers, and logs reminders during long waits."""

import logging
import sys
import time
from collections.abc import Iterable, Iterator

lazy from tqdm import tqdm

logger = logging.getLogger("fedgrove")


def shown[Piece: (bytes, bytes | memoryview)](
    pieces: Iterable[Piece], label: str, total_bytes: int
) -> Iterator[Piece]:
    """Pass the pieces on. A transfer of over a second gets a bar, on a terminal only."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield from pieces
        return

    with tqdm(
        desc=label, total=total_bytes, unit="B", unit_scale=True, delay=1, leave=False
    ) as bar:
        for piece in pieces:
            yield piece
            bar.update(len(piece))


class Reminder:
    """Logs what a long wait is for, at growing intervals."""

    FIRST_S = 15

    def __init__(self) -> None:
        self._began, self._after_s = time.monotonic(), float(self.FIRST_S)

    def remind(self, message: str) -> None:
        waited_s = time.monotonic() - self._began
        if waited_s >= self._after_s:
            self._after_s = min(4 * waited_s, waited_s + 3600)
            logger.warning("After %.0f s: %s", waited_s, message)
