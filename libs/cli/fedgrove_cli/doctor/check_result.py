"""The result of one of the doctor's checks."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class CheckResult:
    check: str
    #: After a `warn`, rounds can still work.
    status: Literal["ok", "warn", "fail"]
    #: For a warning or a failure, this says what to do.
    detail: str
