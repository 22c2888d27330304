"""Everything that the SDK raises, apart from `TimeoutError`."""

from fedgrove_schema.layout import fixed_name
from fedgrove_schema.refusals import RefusalNotice


class FedgroveError(Exception):
    """Its message names the cause and the remedy."""


class InvalidInput(FedgroveError, ValueError):
    """An argument or a file is not usable. No values were sent."""


class MissingExtra(FedgroveError, ModuleNotFoundError):
    """An optional library is not installed. The message gives the command that installs it."""


class Unreachable(FedgroveError, ConnectionError):
    """The server did not answer, for as long as it was worth trying."""


class ServerError(FedgroveError):
    """The server turned a request down."""

    def __init__(self, message: str, code: str = "error", status: int = 0) -> None:
        super().__init__(message)
        self.code, self.status = code, status


class Unauthorized(ServerError):
    """The credentials are wrong, or have been revoked."""


class RunBlocked(ServerError):
    """The run is paused or stopped."""


class UploadRejected(ServerError, ValueError):
    """Something is wrong with this upload alone. The round goes on without it."""


class ResultExpired(ServerError):
    """The result is past the branch's `results_expiry_time_s`, or has been deleted."""


class UploadDropped(FedgroveError):
    """An upload was sound, but no result will come of it. `status` says why."""

    def __init__(self, message: str, status: str = "dropped") -> None:
        super().__init__(message)
        self.status = status


class RoundRefused(FedgroveError):
    """The round's uploads could not be combined. The run is paused, unless labels were why."""

    def __init__(self, refusal: RefusalNotice, aggregation_id: str) -> None:
        super().__init__(refusal, aggregation_id)  # These arguments let the error be pickled.
        self.reason, self.fields, self.remedy = refusal.reason, refusal.fields, refusal.remedy
        self.labels, self.aggregation_id = refusal.labels, aggregation_id

    def __str__(self) -> str:
        names = self.labels or [name.removeprefix(fixed_name("sum", "")) for name in self.fields]
        named = ", ".join("no label" if name is None else repr(name) for name in names[:12])
        if len(names) > 12:
            named += f" and {len(names) - 12:,} more"
        return f"The round was refused ({self.reason}{': ' if named else ''}{named}). {self.remedy}"


class StaleUpdateWarning(UserWarning):
    """The upload did not follow the newest result, so it was left out of the round."""


class LocalStateWarning(UserWarning):
    """A site resumed in mid-run without the layers that it trains for itself."""


class AnalyticsWarning(UserWarning):
    """A statistic leaves records out, or may not be the one that was meant."""
