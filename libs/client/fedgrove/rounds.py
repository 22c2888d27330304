"""A leaf's part in its branch's rounds: sending an update, and collecting what comes of it."""

import warnings
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from typing import NamedTuple
from uuid import UUID

from fedgrove import archives
from fedgrove._http import transfers
from fedgrove._http.transport import Call, Deadline, Response, Transport
from fedgrove.archives import Archive
from fedgrove.config import RunConfig
from fedgrove.errors import (
    FedgroveError,
    InvalidInput,
    RoundRefused,
    RunBlocked,
    StaleUpdateWarning,
    Unauthorized,
    UploadDropped,
    UploadRejected,
)
from fedgrove.outcomes import raise_if_lost, what_it_awaits
from fedgrove.progress import Reminder
from fedgrove.sent_log import SentLog
from fedgrove.tracing import traced
from fedgrove_schema.leaf_api import (
    RESULT_HEADER,
    Basis,
    Notices,
    Outcome,
    Progress,
    ResultInfo,
    SdkMetadata,
    Uploaded,
    Withdrawn,
)
from fedgrove_schema.model import MAX_LABEL

type Keep[T] = Callable[[Iterable[bytes]], T]

_CHEAP_TO_RESEND_BYTES = 2 * 1024**2
#: How long a call that is ending tries to take its upload back.
_WITHDRAW_S = 2
#: After these errors, the server holds nothing of the call's.
_FINAL = (RoundRefused, RunBlocked, Unauthorized, UploadDropped, UploadRejected)


@dataclass(frozen=True)
class Purpose:
    """What an upload is for."""

    #: The SDK's call that sends it, for the site's log.
    call: str
    label: str | None = None
    buffers: Collection[str] = ()
    #: It is the next step of the job that gave the last result.
    continues: bool = False


class _Abandoned(NamedTuple):
    """An upload whose call ended without its result, and that may be in a round all the same."""

    timestamp: str
    purpose: Purpose
    digest: str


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
        self._abandoned: _Abandoned | None = None

    def progress(self, deadline: Deadline | None = None) -> Progress:
        return self._transport.data(Call("GET", "/progress"), Progress, deadline)

    @traced("fedgrove upload")
    def upload(self, pieces: transfers.Pieces, size: int, purpose: Purpose) -> Uploaded:
        timestamp = transfers.new_timestamp()
        call = self._upload_call(pieces, size, purpose, timestamp, awaited=False)
        send = partial(self._transport.data, call, Uploaded)
        try:
            uploaded = self._when_started(send, Deadline(), awaited=False)
        except _FINAL:
            raise
        except BaseException as ending:
            self._take_back(timestamp, ending)
            raise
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
        timestamp, file_id = self._resume(archive, purpose, deadline)
        call = file_id or self._upload_call(
            archive.pieces, archive.size, purpose, timestamp, awaited=True
        )
        try:
            if isinstance(call, UUID):
                return self._collect(call, keep, deadline)
            return self._send(call, archive.size, keep, deadline)
        except _FINAL:
            raise
        except BaseException as ending:
            if not self._take_back(timestamp, ending):
                self._abandoned = _Abandoned(timestamp, purpose, archives.digest(archive.pieces()))
                ending.add_note("Make the same call again to get that round's result.")
            raise

    def _resume(
        self, archive: Archive, purpose: Purpose, deadline: Deadline
    ) -> tuple[str, UUID | None]:
        """Return the upload's timestamp, and its id if it is in a closed round already."""
        if abandoned := self._abandoned:
            file_id = self._withdraw(abandoned.timestamp, deadline)
            self._abandoned = None
            if file_id and abandoned[1:] == (purpose, archives.digest(archive.pieces())):
                return abandoned.timestamp, file_id
        return transfers.new_timestamp(), None

    def _take_back(self, timestamp: str, ending: BaseException) -> bool:
        """Try to withdraw an upload, note on the error how that went, and return whether it did."""
        note = "The server could not be reached to take the upload back, so it may be in a round."
        with suppress(FedgroveError, TimeoutError):
            if not self._withdraw(timestamp, Deadline(_WITHDRAW_S)):
                ending.add_note("The upload has been taken back, and is in no round.")
                return True
            note = "The upload's round had already closed, so it counts there."
        ending.add_note(note)
        return False

    def _withdraw(self, timestamp: str, deadline: Deadline) -> UUID | None:
        call = Call.json("POST", "/file/withdraw", {"timestamp": timestamp})
        return self._transport.data(call, Withdrawn, deadline).combined_as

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
            # A file may have been prepared at any time since this client was made.
            lanes_seen=None if awaited else max(self._lanes_seen, last.lane_number if last else 0),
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


def warn_stale(*, learning: bool, had_result: bool) -> None:
    if not learning:
        why = "the other sites' round closed without it; that round's result does not hold it."
    elif had_result:
        why = (
            "a round closed while it was being trained; carry on from the current model. If it "
            "keeps happening, the round's deadline is too short or its quorum too low."
        )
    else:
        why = (
            "it was not trained on the run's current model; carry on from that model. A program "
            "that joins or restarts in mid-run must start from `latest()`."
        )
    # Python shows a warning's text only once, so each gives its time.
    warnings.warn(
        f"The update sent at {datetime.now():%H:%M:%S.%f} was left out, because {why}",
        StaleUpdateWarning,
        stacklevel=3,
    )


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
