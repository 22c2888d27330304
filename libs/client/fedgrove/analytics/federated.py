"""Runs `describe` through a leaf's connection, and keeps the log of what it sent."""

import json
import os
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import partial
from typing import Any, Protocol

from fedgrove._http.transport import Deadline
from fedgrove.analytics.description import Description
from fedgrove.analytics.job import Result, Upload, run, warn_of_withheld
from fedgrove.analytics.question import Question
from fedgrove.config import StrPath
from fedgrove.errors import InvalidInput
from fedgrove_schema.layout import Array
from fedgrove_schema.leaf_api import ResultInfo


class LeafClient(Protocol):
    """The part of `fedgrove.Client` that `describe` uses."""

    branch_id: str

    @property
    def last_result(self) -> ResultInfo | None: ...

    def get_branch_config(self) -> dict[str, Any]: ...

    def exchange(
        self, weights: Mapping[str, Any], *, timeout: float | None
    ) -> dict[str, Array]: ...


def describe(
    client: LeafClient, table: Any, question: Question, timeout: float | None, log: StrPath | None
) -> Description:
    deadline = Deadline(timeout)
    if (service := client.get_branch_config()["service"]["current"]) != "per-field":
        raise InvalidInput(
            f"describe needs a per-field branch, and this leaf's is {service!r}; ask the operator "
            "for a leaf of one."
        )

    def exchange(upload: Upload) -> Result:
        if log is not None:  # Before it is sent, so that nothing leaves unrecorded.
            at = datetime.now(UTC).isoformat(timespec="seconds")
            _append(log, {"at": at, "branch_id": client.branch_id, **upload.account})
        fields = client.exchange(upload.fields, timeout=deadline.left_s)
        assert client.last_result
        return Result(fields, str(client.last_result.aggregation_id))

    description = run(table, question, exchange)
    warn_of_withheld(description, question.min_count)
    return description


def _append(path: StrPath, entry: dict[str, Any]) -> None:
    with open(path, "a", encoding="utf-8", opener=partial(os.open, mode=0o600)) as file:
        file.write(json.dumps(entry) + "\n")
