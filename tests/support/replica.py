"""A further process on a running stack, with settings of its own."""

import os
import signal
import socket
import subprocess
from contextlib import contextmanager

from fedgrove_local.parts import signal_when_orphaned
from tests.support.command import FEDGROVE
from tests.support.federation import api, data


@contextmanager
def extra_replica(stack, log, env, services=("api", "notifier")):
    """Yield its URL."""
    with socket.create_server(("127.0.0.1", 0)) as listener, log.open("w") as output:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        own = {"FEDGROVE_LISTEN_FD": str(listener.fileno()), **env}
        process = subprocess.Popen(
            [FEDGROVE, "serve", *services],
            env={**os.environ, **stack.running.settings, **own},
            stdout=output,
            stderr=output,
            pass_fds=[listener.fileno()],
            preexec_fn=signal_when_orphaned(signal.SIGTERM),
        )
        try:
            with api(url) as http:
                data(http.get(f"{url}/healthz"))  # It waits in the listener's queue.
            yield url
        finally:
            process.terminate()
            process.wait()
