"""Takes back the upload of a call that ends without its result."""

import queue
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
        #: The last file that was uploaded, until a wait for a result succeeds.
        self._file: _Abandoned | None = None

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

    def expect_file(self, timestamp: str, fingerprint: object) -> None:
        self._file, self._abandoned = _Abandoned(timestamp, fingerprint), None

    @contextmanager
    def waiting_for_file(self, gives_up: bool) -> Iterator[None]:
        """Withdraw the last file if this wait is interrupted.

        A wait that times out may be one turn of a polling loop, so the file then stays until the
        client is closed. `gives_up` is false for a look at the queue that does not wait.
        """
        try:
            yield
        except queue.Empty:
            if gives_up and self._file:
                self._abandoned = self._file
            raise
        except KeyboardInterrupt as interruption:
            if self._file:
                self._abandoned = self._file
                interruption.add_note(self._try_to_withdraw(self._file.timestamp)[1])
            raise
        self._file = self._abandoned = None

    def close(self) -> None:
        abandoned, self._abandoned = self._abandoned, None
        if abandoned:
            self._try_to_withdraw(abandoned.timestamp)

    def counted_already(
        self, fingerprint: Fingerprint, deadline: Deadline
    ) -> tuple[str, UUID] | None:
        """If a call repeats one whose round had closed, return that upload's timestamp and id."""
        abandoned, file_id = self._abandoned, None
        if abandoned and abandoned.fingerprint == fingerprint():
            file_id = self._withdraw(abandoned.timestamp, deadline)
        self._file = self._abandoned = None  # A new upload replaces one that is still waiting.
        return (abandoned.timestamp, file_id) if abandoned and file_id else None

    def _try_to_withdraw(self, timestamp: str) -> tuple[bool, str]:
        with suppress(FedgroveError, TimeoutError):
            if self._withdraw(timestamp, Deadline(_PATIENCE_S)):
                return False, "The upload's round had already closed, so it counts there."
            return True, "The upload has been taken back, and is in no round."
        return False, "The server could not be reached to take the upload back from its round."

    def _withdraw(self, timestamp: str, deadline: Deadline) -> UUID | None:
        call = Call.json("POST", "/file/withdraw", {"timestamp": timestamp})
        return self._transport.data(call, Withdrawn, deadline).combined_as
