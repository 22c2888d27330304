"""Everything that the SDK raises, apart from `TimeoutError`."""

from fedgrove_schema.refusals import RefusalNotice


class FedgroveError(Exception):
    """Its message names the cause and the remedy."""


class InvalidInput(FedgroveError, ValueError):
    """An argument or a file is not usable. Nothing was sent."""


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
    """The result is past the branch's `results_expiry_time_s`."""


class UploadDropped(FedgroveError):
    """An upload was accepted, but no result will come of it. `status` says why."""

    def __init__(self, message: str, status: str = "dropped") -> None:
        super().__init__(message)
        self.status = status


class RoundRefused(FedgroveError):
    """The round's uploads could not be combined, and the run is paused."""

    def __init__(self, refusal: RefusalNotice, aggregation_id: str) -> None:
        super().__init__(refusal, aggregation_id)  # These arguments let the error be pickled.
        self.reason, self.fields, self.remedy = refusal.reason, refusal.fields, refusal.remedy
        self.aggregation_id = aggregation_id

    def __str__(self) -> str:
        named = ", ".join(map(repr, self.fields[:12]))
        if len(self.fields) > 12:
            named += f" and {len(self.fields) - 12:,} more"
        return f"The round was refused ({self.reason}{': ' if named else ''}{named}). {self.remedy}"


class StaleUpdateWarning(UserWarning):
    """The update was trained on a superseded model, so it was left out of the round."""


class AnalyticsWarning(UserWarning):
    """A statistic leaves records out, or may not be the one that was meant."""
