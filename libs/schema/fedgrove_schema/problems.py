"""Failures that a caller is told about, each with its HTTP status and a stable code."""

from typing import ClassVar

from fedgrove_schema.model import Model


class Failure(Model):
    """The body of every response that is not a success."""

    error: str
    code: str


class Problem(Exception):
    """Raised with one sentence that names the cause and the remedy."""

    status: ClassVar[int]
    code: str
    #: If the problem passes by itself, this is how long to wait before trying again.
    retry_after_s: int | None = None

    def __init__(self, message: str, code: str | None = None) -> None:
        super().__init__(message)
        if code:
            self.code = code


class Malformed(Problem):
    status, code = 400, "malformed"


class Unauthorized(Problem):
    status, code = 401, "unauthorized"


class Forbidden(Problem):
    status, code = 403, "forbidden"


class NotFound(Problem):
    status, code = 404, "not_found"


class Stalled(Problem):
    status, code = 408, "stalled"


class Conflict(Problem):
    status, code = 409, "conflict"


class ChangedMeanwhile(Conflict):
    """The state that a change was made against has moved."""

    code = "changed_meanwhile"


class NameTaken(Conflict):
    code = "name_taken"


class Expired(Problem):
    status, code = 410, "expired"


class TooLarge(Problem):
    status, code = 413, "too_large"


class Invalid(Problem):
    status, code = 422, "invalid_request"


class BadArchive(Invalid):
    code = "bad_archive"


class Throttled(Problem):
    status, code = 429, "throttled"

    def __init__(self, message: str, retry_after_s: int) -> None:
        super().__init__(message)
        self.retry_after_s = retry_after_s


class OverLimit(Problem):
    """Too much at once. Unlike a throttled sign-in, it can be tried again in a moment."""

    status, code, retry_after_s = 429, "over_limit", 1


class HeadersTooLarge(Problem):
    status, code = 431, "headers_too_large"


class Unavailable(Problem):
    status, code, retry_after_s = 503, "unavailable", 2


class NoRoom(Problem):
    status, code = 507, "branch_full"
