"""A further process on a running stack, with settings of its own."""

import os
import signal
import subprocess
import threading

import httpx

from fedgrove_local.ports import LOOPBACK, free_port
from fedgrove_local.spawning import signal_when_orphaned
from fedgrove_local.stack import FEDGROVE
from tests.support.federation import api
from tests.support.waiting import START_S, eventually


class Replica:
    """One `fedgrove serve`, started again whenever it dies. A `with` block stops it gently."""

    def __init__(self, stack, name="api", **settings):
        port = free_port()
        self.name, self.url = name, f"http://{LOOPBACK}:{port}"
        self._command = [*FEDGROVE, "serve", name, *(["notifier"] if name == "api" else [])]
        self._env = {**os.environ, **stack.running.settings, **settings}
        self._env |= {"FEDGROVE_HOST": LOOPBACK, "FEDGROVE_PORT": str(port)}
        self.log = stack.folder.subfolder("logs") / f"{name}-{port}.log"
        self._child, self._closing, self._lock = None, False, threading.Lock()
        self._keeper = threading.Thread(target=self._keep, daemon=True)
        self._keeper.start()

    def __enter__(self):
        return self.ready()

    def __exit__(self, *_):
        self.close(signal.SIGTERM)

    @property
    def pids(self):
        child = self._child
        return [child.pid] if child and child.returncode is None else []

    def ready(self):
        eventually(lambda: answers(f"{self.url}/readyz"), START_S)
        return self

    def close(self, sent=signal.SIGKILL):
        with self._lock:
            self._closing = True
            if self._child:
                self._child.send_signal(sent)
        self._keeper.join()

    def _keep(self):
        while True:
            with self._lock, self.log.open("ab") as log:
                if self._closing:
                    return
                self._child = subprocess.Popen(
                    self._command,
                    env=self._env,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    preexec_fn=signal_when_orphaned(signal.SIGKILL),
                )
            self._child.wait()


def answers(url):
    try:
        with api(url) as http:
            return http.get(url, timeout=10).status_code == 200
    except httpx.HTTPError:
        return False
