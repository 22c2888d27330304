"""The leaves' scripts. Those that use the SDK handle a stop, and no other kind of trouble."""

import contextlib
import queue
import threading
import time
import traceback
from pathlib import Path

import branchkey
import httpx
import numpy as np

from fedgrove import Client, RoundRefused, RunConfig, UploadDropped
from tests.faults.chaos.history import Sent
from tests.faults.chaos.workloads import fingerprint
from tests.support.federation import Leaf


class Script(threading.Thread):
    def __init__(self, workload, history, credentials, folder, rng, newest_upload):
        super().__init__(daemon=True)
        self.workload, self.history, self.credentials = workload, history, credentials
        self.folder, self.rng = folder / history.id, rng
        self.folder.mkdir()
        self.newest_upload = newest_upload
        self.finishing = threading.Event()
        self.client = self.connect()

    def connect(self, **options):
        waiting = RunConfig(wait_for_run=True)
        return Client(self.credentials, run_config=waiting, output_dir=self.folder, **options)

    def run(self):
        history = self.history
        try:
            while not self.finishing.wait(self.training_s()):
                sent = Sent(len(history.sent), time.monotonic())
                history.sent.append(sent)
                try:
                    self.take_part(sent, self.workload.update(history.index, sent.number))
                except UploadDropped as dropped:
                    if "call latest()" in str(dropped):
                        self.begin_new_run()
                sent.ended_at = time.monotonic()
        except Exception as error:
            history.errors.append(repr(error))
            traceback.print_exc()

    def training_s(self):
        return self.rng.uniform(0, self.workload.training_s)

    def begin_new_run(self):
        self.history.sent.pop()  # The server rejected it, and so has no record of it.
        if self.client.latest() is not None:
            self.history.heard.append(str(self.client.last_result.aggregation_id))

    def hear_the_rest(self):
        with contextlib.suppress(queue.Empty):
            while True:
                with contextlib.suppress(UploadDropped, RoundRefused):
                    self.history.heard.append(self.client.queue.get_nowait())

    def save(self, layers):
        path = str(self.folder / "update.npz")
        return self.client.save_weights(path, self.history.weighting, layers)

    def read(self, sent, aggregation_id):
        path = Path(self.client.output_dir, f"{aggregation_id}.npz")
        with np.load(path) as result:
            sent.fingerprint = fingerprint(result.values())
        sent.aggregation_id = aggregation_id
        path.unlink()


class Exchange(Script):
    def take_part(self, sent, layers):
        sent.fingerprint = fingerprint(self.client.exchange(layers, self.history.weighting))
        result = self.client.last_result
        sent.aggregation_id, sent.stale = str(result.aggregation_id), result.stale
        self.history.heard.append(sent.aggregation_id)


class Files(Script):
    def take_part(self, sent, layers):
        sent.file_id = self.client.file_upload(self.save(layers))
        self.history.heard.append(aggregation_id := self.client.queue.get())
        self.client.file_download(aggregation_id)
        self.read(sent, aggregation_id)


class Published(Script):
    """The `branchkey` client, set to keep trying. It cannot see a stop, so the script looks."""

    def connect(self):
        self._plain = Leaf(self.credentials)
        names = ("id", "name", "session_token", "tree_id", "branch_id", "owner_id")
        return branchkey.Client(
            branchkey.Credentials(**{name: self.credentials[name] for name in names}),
            branchkey.APIConfig(host=self.credentials["url"], ssl=False),
            retry_config=branchkey.RetryConfig(max_retries=1000, backoff_factor=0.001),
            websocket_config=branchkey.WebSocketConfig(reconnect_max_delay=2),
            output_dir=str(self.folder),
        )

    def take_part(self, sent, layers):
        sent.file_id = self._upload(self.save(layers))
        if sent.file_id is None:
            self.history.sent.pop()
        elif aggregation_id := self._await_frame(sent.file_id):
            self._download(sent, aggregation_id)

    def _upload(self, path):
        while not self.finishing.is_set():
            try:
                return self.client.file_upload(path)
            except Exception as error:  # The client raises no narrower class.
                if "blocked" not in str(error) and not _is_broken_connection(error):
                    raise
            # The client also raises when an acknowledgement is cut halfway.
            if (newest := self.newest_upload()) not in {sent.file_id for sent in self.history.sent}:
                return newest
            time.sleep(0.3)
        return None

    def _await_frame(self, file_id):
        run_number, give_up_at = self.client.run_number, None
        while True:
            with contextlib.suppress(queue.Empty):
                announced = self.client.queue.get(timeout=1)
                self.history.heard.append(announced)
                if all(announced != sent.aggregation_id for sent in self.history.sent):
                    return announced
            outcome = self._ask(f"/file/{file_id}")
            status = outcome.get("newer") or outcome.get("status")
            if status in ("dropped", "voided", "failed", "refused", "replaced"):
                return None
            if outcome.get("status") == "stale" and self.finishing.is_set():
                return None
            if outcome.get("status") == "complete":
                give_up_at = give_up_at or time.monotonic() + self.patience_s
                run = self._ask(f"/run/{self.credentials['branch_id']}")
                if run.get("run_number", run_number) != run_number or time.monotonic() > give_up_at:
                    return outcome["aggregation_id"]

    def _download(self, sent, aggregation_id):
        """The client does not repeat a download that was cut, and may save it as an empty file."""
        while True:
            try:
                self.client.file_download(aggregation_id)
                return self.read(sent, aggregation_id)
            except Exception as error:
                if not is_cut_download(error):
                    raise
                time.sleep(0.3)

    def _ask(self, path):
        try:
            return self._plain.http.get(path, timeout=2).json().get("data", {})
        except httpx.HTTPError:
            return {}


def is_cut_download(error):
    empty = isinstance(error, EOFError) or "file not received" in str(error)
    return empty or _is_broken_connection(error)


def _is_broken_connection(error):
    while error and not isinstance(error, OSError):
        error = error.__cause__ or error.__context__
    return error is not None


SCRIPTS = {"exchange": Exchange, "files": Files, "published": Published}
