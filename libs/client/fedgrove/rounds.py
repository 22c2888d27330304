"""A leaf's part in its branch's rounds: sending an update, and collecting what comes of it."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from uuid import UUID

from fedgrove import archives
from fedgrove._http import transfers
from fedgrove._http.transport import Call, Deadline, Response, Transport
from fedgrove.archives import Archive
from fedgrove.config import RunConfig
from fedgrove.errors import InvalidInput, RunBlocked
from fedgrove.outcomes import raise_if_lost, what_it_awaits
from fedgrove.progress import Reminder
from fedgrove.sent_log import SentLog
from fedgrove.tracing import traced
from fedgrove.withdrawals import Withdrawals
from fedgrove_schema.leaf_api import (
    RESULT_HEADER,
    Basis,
    Notices,
    Outcome,
    Progress,
    ResultInfo,
    SdkMetadata,
    Uploaded,
)
from fedgrove_schema.model import MAX_LABEL

type Keep[T] = Callable[[Iterable[bytes]], T]

_CHEAP_TO_RESEND_BYTES = 2 * 1024**2


@dataclass(frozen=True)
class Purpose:
    """What an upload is for."""

    #: The SDK's call that sends it, for the site's log.
    call: str
    label: str | None = None
    buffers: Collection[str] = ()
    #: It is the next step of the job that gave the last result.
    continues: bool = False
    #: For a question: the lane of the newest result when it was asked.
    lanes_seen: int | None = field(default=None, compare=False)


class Rounds:
    def __init__(
        self,
        transport: Transport,
        leaf_name: str,
        run_config: RunConfig,
        min_sites: int,
        log: SentLog,
    ) -> None:
        self._transport, self._leaf_name, self._run_config = transport, leaf_name, run_config
        self._min_sites, self._log = min_sites, log
        self.at_start = self.progress()
        #: The result that was received last, which the next upload is taken to follow.
        self.last_result: ResultInfo | None = None
        self._lanes_seen = self.at_start.lanes_closed
        self._empty_run: int | None = None
        self.withdrawals = Withdrawals(transport)

    def start_afresh(self, run_number: int) -> None:
        """Declare that the next upload follows no result, and is meant for this run."""
        self.last_result, self._empty_run = None, run_number

    def progress(self, deadline: Deadline | None = None) -> Progress:
        return self._transport.data(Call("GET", "/progress"), Progress, deadline)

    @traced("fedgrove upload")
    def upload(self, pieces: transfers.Pieces, size: int, purpose: Purpose) -> Uploaded:
        # A model that is sent twice is stale the second time, so only a question needs a digest.
        fingerprint = object() if self.at_start.learning else (purpose, archives.digest(pieces()))
        if counted := self.withdrawals.counted_already(lambda: fingerprint, Deadline()):
            self.withdrawals.expect_file(counted[0], fingerprint)
            return Uploaded(file_id=counted[1])
        # A file may have been prepared at any time since this client was made.
        seen = max(self._lanes_seen, self.last_result.lane_number if self.last_result else 0)
        purpose, timestamp = replace(purpose, lanes_seen=seen), transfers.new_timestamp()
        call = self._upload_call(pieces, size, purpose, timestamp, awaited=False)
        send = partial(self._transport.data, call, Uploaded)
        with self.withdrawals.on_failure(timestamp):
            uploaded = self._when_started(send, Deadline(), awaited=False)
        self.withdrawals.expect_file(timestamp, fingerprint)
        self._lanes_seen = max(self._lanes_seen, uploaded.overtaken_by or 0)
        return uploaded

    @traced("fedgrove exchange")
    def exchange[T](
        self, archive: Archive, purpose: Purpose, keep: Keep[T], deadline: Deadline
    ) -> T:
        """Upload, and return what `keep` makes of the result of the lane that holds the upload.

        If this ends without the result, it takes the upload back. If the lane has closed by then,
        the same call made again gets that lane's result, so the upload still counts once.
        """

        def fingerprint() -> object:
            return purpose, archives.digest(archive.pieces())

        if counted := self.withdrawals.counted_already(fingerprint, deadline):
            timestamp, file_id = counted
            with self.withdrawals.on_failure(timestamp, fingerprint):
                return self._collect(file_id, keep, deadline)
        timestamp = transfers.new_timestamp()
        call = self._upload_call(archive.pieces, archive.size, purpose, timestamp, awaited=True)
        with self.withdrawals.on_failure(timestamp, fingerprint):
            return self._send(call, archive.size, keep, deadline)

    def _send[T](self, call: Call, size: int, keep: Keep[T], deadline: Deadline) -> T:
        def read(response: Response) -> Uploaded | tuple[ResultInfo, T]:
            if RESULT_HEADER in response.headers:
                return transfers.receive(response, keep)
            return self._transport.parse(response, Uploaded)

        def send() -> Uploaded | tuple[ResultInfo, T]:
            # For a small upload, the same request can wait for the result.
            query = {"wait": deadline.hold_s(10)} if size <= _CHEAP_TO_RESEND_BYTES else {}
            return self._transport.send(replace(call, query=query), read, deadline)

        answer = self._when_started(send, deadline, awaited=True)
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
    def download[T](self, aggregation_id: UUID, keep: Keep[T], *, or_kept: bool = False) -> T:
        call = Call("GET", f"/result/{aggregation_id}", {"kept": or_kept or None})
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

    def _upload_call(
        self, pieces: transfers.Pieces, size: int, purpose: Purpose, timestamp: str, awaited: bool
    ) -> Call:
        last = self.last_result
        basis = Basis(
            result=last.aggregation_id if last else None,
            run_number=self._empty_run,
            lanes_seen=purpose.lanes_seen,
            continues=purpose.continues,
        )
        sdk = SdkMetadata(
            basis=basis,
            label=purpose.label,
            min_sites=self._min_sites,
            awaited=awaited,
            buffers=list(purpose.buffers),
        )
        self._log.add(
            lambda: {
                "call": purpose.call,
                "label": purpose.label,
                "follows": basis.result and str(basis.result),
                "shapes": archives.shapes(pieces()),
                "bytes": size,
                "sha256": archives.digest(pieces()),
            }
        )
        return transfers.upload_call(self._leaf_name, pieces, size, sdk, timestamp)

    def _when_started[T](self, send: Callable[[], T], deadline: Deadline, awaited: bool) -> T:
        chosen = self._run_config.wait_for_run

        def must_wait(progress: Progress) -> bool:
            if chosen:
                return progress.run_status != "start"
            return progress.learning and progress.run_status == "pause"

        while True:
            try:
                return send()
            except RunBlocked:
                if not (chosen or (chosen is None and awaited)):
                    raise
                what = "an operator to start the run"
                progress = self.await_progress(lambda now: not must_wait(now), what, deadline)
                if progress.run_status != "start":
                    raise


def as_label(label: object) -> str | None:
    """Return a label as text, so that a group's key of any type can be one."""
    text = None if label is None else str(label)
    if text and not (text.isprintable() and len(text) <= MAX_LABEL):
        raise InvalidInput(f"A label must be at most {MAX_LABEL} printable characters.")
    return text


def as_id(value: object) -> UUID:
    try:
        return UUID(str(value))
    except ValueError:
        raise InvalidInput(f"{value!r} is not an id; ids are UUIDs.") from None
