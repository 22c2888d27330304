"""Tells the server that a leaf's program is alive, and whether it ended well."""

import os
import secrets
import sys
import threading
import weakref
from contextlib import closing, suppress

from fedgrove._http.transport import Call, Deadline, Transport
from fedgrove.config import APIConfig
from fedgrove.errors import FedgroveError, Unauthorized
from fedgrove_schema.leaf_api import Progress

#: The interval of the heartbeat. A leaf is shown as connected for 40 s after a request.
_BEAT_S = 20
_SALT = secrets.token_hex(8)


def _this_program() -> str:
    return f"{_SALT}-{os.getpid()}"


def may_hold_latest(progress: Progress) -> bool:
    """Whether a new client may have been handed the run's newest result by an earlier one.

    A script that runs once per round has: it was in that round, and lived to save the result.
    """
    return progress.program == _this_program() if progress.program else progress.took_part


class Presence:
    """Sends heartbeats until `end` is called, its owner is collected, or Python exits."""

    def __init__(
        self, owner: object, transport: Transport, config: APIConfig, credential: str
    ) -> None:
        self._transport, self._ended = transport, threading.Event()
        self._training_in: str | None = None
        self._earlier_crash = getattr(sys, "last_value", None)
        self.end = weakref.finalize(owner, self._end)
        threading.Thread(
            target=self._beat, args=(config, credential), name="fedgrove", daemon=True
        ).start()

    def note_training(self) -> None:
        """Register this program, so that the leaf's next program can tell whether it failed."""
        if not self._training_in and self._register(_this_program()):
            self._training_in = _this_program()

    def _end(self) -> None:
        self._ended.set()
        if self._training_in != _this_program():  # A forked child does not speak for its parent.
            return
        raised = sys.exception()
        failed = raised.code if isinstance(raised, SystemExit) else raised
        crashed = getattr(sys, "last_value", None) is not self._earlier_crash
        # A failure is registered as "failed", so that this process's next client sees it too.
        self._register("failed" if failed or crashed else None)

    def _register(self, program: str | None) -> bool:
        call = Call.json("PUT", "/program", {"program": program}, repeatable=False)
        with suppress(FedgroveError, TimeoutError):
            self._transport.data(call, str, Deadline(3))
            return True
        return False

    def _beat(self, config: APIConfig, credential: str) -> None:
        while not self._ended.wait(_BEAT_S):
            try:
                # Each heartbeat opens its own connection, so that none stays open during training.
                with closing(Transport(config, credential)) as transport:
                    transport.data(Call("GET", "/progress", repeatable=False), Progress)
            except Unauthorized:
                return
            except FedgroveError:
                continue  # The program's own next call says what is wrong.
