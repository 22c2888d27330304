"""A site's own record of all that it sends."""

import json
import os
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import Any

from fedgrove.config import StrPath


class SentLog:
    def __init__(self, path: StrPath | None, branch_id: str) -> None:
        # The path is made absolute, so that the log stays in one place if the program moves.
        self._path = None if path is None else os.path.abspath(path)  # noqa: PTH100
        self._branch_id = branch_id

    def add(self, entry: Callable[[], dict[str, Any]]) -> None:
        """Add a line, if there is a log. Call it before sending, so nothing leaves unrecorded."""
        if self._path is None:
            return
        at = datetime.now(UTC).isoformat(timespec="seconds")
        line = json.dumps({"at": at, "branch_id": self._branch_id, **entry()})
        with open(self._path, "a", encoding="utf-8", opener=partial(os.open, mode=0o600)) as file:
            file.write(f"{line}\n")
