"""What a check found."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class CheckResult:
    check: str
    #: After a `warn`, rounds can still work.
    status: Literal["ok", "warn", "fail"]
    #: Unless all is well, it says what to do.
    detail: str
