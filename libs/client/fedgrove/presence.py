"""Tells the server that a leaf's program is alive while it trains."""

import threading
import weakref
from contextlib import closing

from fedgrove._http.transport import Call, Transport
from fedgrove.config import APIConfig
from fedgrove.errors import FedgroveError, Unauthorized
from fedgrove_schema.leaf_api import Progress

#: The interval of the heartbeat. A leaf is shown as connected for 40 s after a request.
_BEAT_S = 20


class Presence:
    """Sends heartbeats until `end` is called, its owner is collected, or Python exits."""

    def __init__(self, owner: object, config: APIConfig, credential: str) -> None:
        self._ended = threading.Event()
        self.end = weakref.finalize(owner, self._ended.set)
        threading.Thread(
            target=self._beat, args=(config, credential), name="fedgrove", daemon=True
        ).start()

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
