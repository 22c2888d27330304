"""Takes back the upload of a call that ends without its result."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple
from uuid import UUID

from fedgrove._http.transport import Call, Deadline, Transport
from fedgrove.errors import (
    FedgroveError,
    RoundRefused,
    RunBlocked,
    Unauthorized,
    UploadDropped,
    UploadRejected,
)
from fedgrove_schema.leaf_api import Withdrawn

#: Returns a value that is equal only for the same call. It may be slow, so it is seldom called.
type Fingerprint = Callable[[], object]

#: How long a call that is ending tries to take its upload back.
_PATIENCE_S = 2
#: After these errors, the server holds nothing of the call's.
_FINAL = (RoundRefused, RunBlocked, Unauthorized, UploadDropped, UploadRejected)


class _Abandoned(NamedTuple):
    timestamp: str
    fingerprint: object


class Withdrawals:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        #: An upload whose call has ended, and that may be in a round all the same.
        self._abandoned: _Abandoned | None = None

    @contextmanager
    def on_failure(self, timestamp: str, fingerprint: Fingerprint | None = None) -> Iterator[None]:
        """Withdraw an upload if the block raises, and note on the error how that went."""
        try:
            yield
        except _FINAL:
            raise
        except BaseException as ending:
            is_gone, note = self._try_to_withdraw(timestamp)
            if fingerprint and not is_gone:
                self._abandoned = _Abandoned(timestamp, fingerprint())
                note += " Make the same call again to get that round's result."
            ending.add_note(note)
            raise

    def counted_already(
        self, fingerprint: Fingerprint, deadline: Deadline
    ) -> tuple[str, UUID] | None:
        """If a call repeats one whose round had closed, return that upload's timestamp and id."""
        if (abandoned := self._abandoned) is None:
            return None
        file_id = self._withdraw(abandoned.timestamp, deadline)
        self._abandoned = None
        if file_id and abandoned.fingerprint == fingerprint():
            return abandoned.timestamp, file_id
        return None

    def _try_to_withdraw(self, timestamp: str) -> tuple[bool, str]:
        with suppress(FedgroveError, TimeoutError):
            if self._withdraw(timestamp, Deadline(_PATIENCE_S)):
                return False, "The upload's round had already closed, so it counts there."
            return True, "The upload has been taken back, and is in no round."
        return False, "The server could not be reached to take the upload back from its round."

    def _withdraw(self, timestamp: str, deadline: Deadline) -> UUID | None:
        call = Call.json("POST", "/file/withdraw", {"timestamp": timestamp})
        return self._transport.data(call, Withdrawn, deadline).combined_as
