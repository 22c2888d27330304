"""A branch's results, in order, as a queue of their ids."""

import queue
import threading
from collections import deque

from fedgrove._http.transport import Call, Deadline, Transport
from fedgrove.outcomes import raise_if_lost, what_it_awaits
from fedgrove.progress import Reminder
from fedgrove.withdrawals import Withdrawals
from fedgrove_schema.events import ResultReady
from fedgrove_schema.leaf_api import MAX_NOTICES, Notices, Outcome, Progress


class ResultQueue:
    """Reads like a `queue.Queue` that gets each result's aggregation id exactly once.

    The server keeps the notices, and `get` asks for those after the last it saw. So no thread or
    connection has to live through hours of training, and nothing is missed in an outage.
    """

    def __init__(self, transport: Transport, position: int, withdrawals: Withdrawals) -> None:
        self._transport, self._position, self._withdrawals = transport, position, withdrawals
        self._lock = threading.Lock()
        self._ready: deque[str] = deque()
        self._collected: set[str] = set()
        self._awaited_upload: str | None = None

    def get(self, block: bool = True, timeout: float | None = None) -> str:
        """Return the next result's id. Raises `queue.Empty`, or why the last upload has none."""
        with self._withdrawals.waiting_for_file(gives_up=block and timeout != 0):
            return self._get(Deadline(timeout if block else 0))

    def _get(self, deadline: Deadline) -> str:
        reminder = Reminder()
        # The first wait is short, so that a lost upload is soon noticed.
        wait_s = deadline.hold_s(1)
        while True:
            if not self._ready:
                self._fetch(wait_s, deadline)
            with self._lock:
                if self._ready:
                    return self._ready.popleft()
            awaits = self._check_upload(deadline)
            if not deadline.left_s:
                raise queue.Empty(f"No result came in time: {awaits}")
            reminder.remind(awaits)
            wait_s = deadline.hold_s(reminder.FIRST_S)

    def get_nowait(self) -> str:
        return self.get(block=False)

    def qsize(self) -> int:
        self._fetch(0, Deadline())
        return len(self._ready)

    def empty(self) -> bool:
        return not self.qsize()

    def task_done(self) -> None:
        """Do nothing, as nothing joins this queue."""

    def expect(self, file_id: str) -> None:
        """Make `get` raise, instead of waiting in vain, if this upload's round is lost."""
        self._awaited_upload = file_id

    def skip(self, aggregation_id: str) -> None:
        """Leave out a result that has been collected another way."""
        with self._lock:
            if aggregation_id in self._ready:
                self._ready.remove(aggregation_id)
            else:
                self._collected.add(aggregation_id)

    def skip_to(self, lane_number: int, progress: Progress) -> None:
        """Make this lane's result the next, or a newer one, even if it came before this queue."""
        latest = progress.latest
        has_come = [latest.aggregation_id] if latest and latest.lane_number >= lane_number else []
        with self._lock:
            self._position, self._ready = progress.position, deque(map(str, has_come))
            self._collected.clear()

    def _fetch(self, wait_s: float, deadline: Deadline) -> None:
        while self._fetch_page(wait_s, deadline) == MAX_NOTICES:
            wait_s = 0

    def _fetch_page(self, wait_s: float, deadline: Deadline) -> int:
        after = self._position
        call = Call("GET", "/notices", {"after": after, "wait": wait_s})
        try:
            news = self._transport.data(call, Notices, deadline)
        except TimeoutError as error:
            raise queue.Empty(str(error)) from None
        results = [str(n.aggregation_id) for n in news.notices if isinstance(n, ResultReady)]
        with self._lock:
            if self._position == after:  # Otherwise another thread has already queued these.
                self._position = news.position
                self._ready.extend(result for result in results if result not in self._collected)
                self._collected.difference_update(results)
        return len(news.notices)

    def _check_upload(self, deadline: Deadline) -> str:
        file_id, self._awaited_upload = self._awaited_upload, None
        if file_id is None:
            return "this leaf has no upload in an open round."
        try:
            outcome = self._transport.data(Call("GET", f"/file/{file_id}"), Outcome, deadline)
        except TimeoutError as error:
            self._awaited_upload = file_id
            raise queue.Empty(str(error)) from None
        # A stale upload is answered with the result of the round that overtook it.
        status = outcome.newer or outcome.status
        if status not in ("complete", "expired", "pending"):  # An expired result was announced too.
            raise_if_lost(outcome)
        if status in ("waiting", "pending"):
            self._awaited_upload = file_id
        return what_it_awaits(outcome)
