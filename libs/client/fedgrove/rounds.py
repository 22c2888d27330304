"""A leaf's part in its branch's rounds: sending an update, and collecting what comes of it."""

import warnings
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from datetime import datetime
from functools import partial
from uuid import UUID

from fedgrove._http import transfers
from fedgrove._http.transport import Call, Deadline, Response, Transport
from fedgrove.archives import Archive
from fedgrove.config import RunConfig
from fedgrove.errors import InvalidInput, RunBlocked, StaleUpdateWarning
from fedgrove.outcomes import raise_if_lost, what_it_awaits
from fedgrove.presence import may_hold_latest
from fedgrove.progress import Reminder
from fedgrove.tracing import traced
from fedgrove_schema.leaf_api import (
    RESULT_HEADER,
    Notices,
    Outcome,
    Progress,
    ResultInfo,
    SdkMetadata,
    Uploaded,
)

type Keep[T] = Callable[[Iterable[bytes]], T]

_CHEAP_TO_RESEND_BYTES = 2 * 1024**2


class Rounds:
    def __init__(self, transport: Transport, leaf_name: str, run_config: RunConfig) -> None:
        self._transport, self._leaf_name, self._run_config = transport, leaf_name, run_config
        self.at_start = self.progress()
        #: The result that was received last, on which the next update is taken to be trained.
        self.last_result: ResultInfo | None = None
        self._from_scratch = False

    def start_from_scratch(self) -> None:
        """Declare that the next update follows no result, so it is stale if the run has one."""
        self.last_result, self._from_scratch = None, True

    def notice_restart(self) -> bool:
        """If this program cannot have the run's model, mark its first update as stale."""
        if not self.at_start.latest or self.last_result or may_hold_latest(self.at_start):
            return False
        self.start_from_scratch()
        return True

    def progress(self, deadline: Deadline | None = None) -> Progress:
        return self._transport.data(Call("GET", "/progress"), Progress, deadline)

    @traced("fedgrove upload")
    def upload(self, pieces: transfers.Pieces, size: int) -> Uploaded:
        call = self._upload_call(pieces, size, ())
        return self._when_started(partial(self._transport.data, call, Uploaded), Deadline())

    @traced("fedgrove exchange")
    def exchange[T](
        self, archive: Archive, buffers: Collection[str], keep: Keep[T], deadline: Deadline
    ) -> T:
        """Upload, and return what `keep` makes of the result of the lane that holds the upload."""

        def read(response: Response) -> Uploaded | tuple[ResultInfo, T]:
            if RESULT_HEADER in response.headers:
                return transfers.receive(response, keep)
            return self._transport.parse(response, Uploaded)

        call = self._upload_call(archive.pieces, archive.size, buffers)
        if archive.size <= _CHEAP_TO_RESEND_BYTES:  # The same request can then wait for the result.
            call = replace(call, query={"wait": deadline.hold_s(10)})
        answer = self._when_started(partial(self._transport.send, call, read, deadline), deadline)
        if isinstance(answer, Uploaded):
            return self._collect(answer.file_id, keep, deadline)
        self.last_result, kept = answer
        return kept

    def _collect[T](self, file_id: UUID, keep: Keep[T], deadline: Deadline) -> T:
        def read(response: Response) -> Outcome | tuple[ResultInfo, T]:
            if response.status == 202:
                return self._transport.parse(response, Outcome)
            return transfers.receive(response, keep)

        reminder = Reminder()
        while True:
            query = {"wait": deadline.hold_s(reminder.FIRST_S)}
            call = Call("GET", f"/file/{file_id}/result", query)
            answer = self._transport.send(call, read, deadline)
            if not isinstance(answer, Outcome):
                self.last_result, kept = answer
                return kept
            raise_if_lost(answer)
            if not deadline.left_s:
                raise TimeoutError(f"No result came in time: {what_it_awaits(answer)}")
            reminder.remind(what_it_awaits(answer))

    @traced("fedgrove download")
    def download[T](self, aggregation_id: UUID, keep: Keep[T]) -> T:
        call = Call("GET", f"/result/{aggregation_id}")
        self.last_result, kept = self._transport.send(call, lambda r: transfers.receive(r, keep))
        return kept

    def await_progress(
        self, wanted: Callable[[Progress], bool], awaited: str, deadline: Deadline
    ) -> Progress:
        reminder = Reminder()
        while not wanted(progress := self.progress(deadline)):
            waiting = f"waiting for {awaited}; the run's status is {progress.run_status!r}."
            if not deadline.left_s:
                raise TimeoutError(f"The time ran out while {waiting}")
            reminder.remind(waiting)
            hold_s = deadline.hold_s(min(self._run_config.check_interval_s, reminder.FIRST_S))
            call = Call("GET", "/notices", {"after": progress.position, "wait": hold_s})
            self._transport.data(call, Notices, deadline)
        return progress

    def _upload_call(self, pieces: transfers.Pieces, size: int, buffers: Collection[str]) -> Call:
        no_result = 0 if self._from_scratch else None  # Lanes are numbered from 1.
        sdk = SdkMetadata(
            trained_on=self.last_result.lane_number if self.last_result else no_result,
            joined_after=self.at_start.lanes_closed,
            buffers=list(buffers),
        )
        return transfers.upload_call(self._leaf_name, pieces, size, sdk)

    def _when_started[T](self, send: Callable[[], T], deadline: Deadline) -> T:
        while True:
            try:
                return send()
            except RunBlocked:
                if not self._run_config.wait_for_run:
                    raise
            awaited = "an operator to start the run"
            self.await_progress(lambda progress: progress.run_status == "start", awaited, deadline)


def warn_stale(restarted: bool = False) -> None:
    why = (
        "this program joined or restarted in mid-run without the run's model; carry on from the "
        "current model, and next time start from `latest()`."
        if restarted
        else "a round closed while it was being trained; carry on from the current model. If it "
        "keeps happening, the round's deadline is too short or its quorum too low."
    )
    # Python shows a warning's text only once, so each gives its time.
    warnings.warn(
        f"The update sent at {datetime.now():%H:%M:%S.%f} was left out, because {why}",
        StaleUpdateWarning,
        stacklevel=3,
    )


def as_id(value: object) -> UUID:
    try:
        return UUID(str(value))
    except ValueError:
        raise InvalidInput(f"{value!r} is not an id; ids are UUIDs.") from None
