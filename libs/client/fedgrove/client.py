"""The client that a site's program uses."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self, get_args
from uuid import uuid4

import numpy as np

from fedgrove import archives
from fedgrove._http.transport import Call, Deadline, Transport
from fedgrove.archives import Archive
from fedgrove.array_models import ArrayModel, flat_entries
from fedgrove.config import APIConfig, Credentials, RunConfig, StrPath
from fedgrove.errors import InvalidInput, ResultExpired, ServerError
from fedgrove.notices import ResultQueue
from fedgrove.outcomes import warn_stale
from fedgrove.presence import Presence
from fedgrove.rounds import Purpose, Rounds, as_id, as_label
from fedgrove.sent_log import SentLog
from fedgrove_schema.events import RunStatus
from fedgrove_schema.layout import Array, PayloadKind
from fedgrove_schema.leaf_api import MetricsMode, Progress, ResultInfo
from fedgrove_schema.services import MAX_FILES_PER_AGGREGATION
lazy from fedgrove.analytics.bundles import ColumnStatistics, NanPolicy, bundle, read_analytics
lazy from fedgrove.analytics.columns import as_fields
lazy from fedgrove.analytics.description import Description
lazy from fedgrove.analytics.federated import describe
lazy from fedgrove.analytics.job import Result
lazy from fedgrove.analytics.question import Bins, CategoryColumns, Question
lazy from fedgrove.analytics.sums import summands


class Client:
    """One leaf's connection to its branch.

    Args:
        credentials: The leaf's credentials, or their file. Left out, the file that
            `FEDGROVE_CREDENTIALS` names.
        api_config: How to reach the server, if not simply by the credentials' URL.
        run_config: What to do while the run is not started.
        use_websocket: Makes no difference: this client waits over HTTP, which passes every proxy.
        output_dir: Where `file_download` saves results.
        min_sites: This site's uploads are never in a result of fewer sites. Left out, the floor is
            the run's: 2, unless it was started with a quorum of 1.
        log: A file to which a line of JSON is added for everything that is sent, before it is sent.
    """

    def __init__(
        self,
        credentials: Credentials | Mapping[str, Any] | StrPath | None = None,
        api_config: APIConfig | None = None,
        *,
        run_config: RunConfig | None = None,
        use_websocket: bool = True,
        output_dir: StrPath = "./aggregated_output",
        min_sites: int = 1,
        log: StrPath | None = None,
    ) -> None:
        if min_sites not in range(1, MAX_FILES_PER_AGGREGATION + 1):
            raise InvalidInput(
                f"`min_sites` must be a whole number from 1 to {MAX_FILES_PER_AGGREGATION:,}, not "
                f"{min_sites!r}."
            )
        leaf = self.credentials = _credentials(credentials)
        self.leaf_id, self.branch_id, self.tree_id = leaf.id, leaf.branch_id, leaf.tree_id
        self.output_dir = os.fspath(output_dir)
        config = api_config or APIConfig()
        config = replace(config, host=config.host or leaf.url)
        if not config.host:
            raise InvalidInput(
                "The credentials have no `url`; add it, or pass APIConfig(host=...)."
            )
        credential = f"{leaf.id}:{leaf.session_token}"
        self._transport = Transport(config, credential)
        self._log = SentLog(log, leaf.branch_id)
        self._rounds = Rounds(
            self._transport, leaf.name, run_config or RunConfig(), int(min_sites), self._log
        )
        #: The ids of the branch's results since this client was made.
        self.queue = ResultQueue(
            self._transport, self._rounds.at_start.position, self._rounds.withdrawals
        )
        self._presence = Presence(self, config, credential)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Take back a file for whose result the program has given up waiting, and disconnect."""
        self._presence.end()
        self._rounds.withdrawals.close()
        self._transport.close()

    def exchange(
        self,
        weights: Any,
        weighting: float | None = None,
        *,
        timeout: float | None = None,
        buffers: str | Iterable[str] = (),
        label: object = None,
    ) -> Any:
        """Upload, wait for the round, and return its result in the same structure.

        An update that was not trained on the run's current model is left out: that model is
        returned instead, with a `StaleUpdateWarning`. A call that times out or is interrupted takes
        its upload back.

        Args:
            weights: Arrays in dicts, lists and tuples, which may be nested, or any JAX pytree.
            weighting: This leaf's share in a mean, usually its number of examples.
            timeout: Seconds to wait. Left out, the wait ends when the upload expires.
            buffers: The fields that `maml` and `fedopt` must average and never step, such as a
                running variance. It takes names, their parents and patterns. A list's fields are
                named `layer_0`, `layer_1` and so on, and nested keys are joined with dots.
            label: What the upload is for. Uploads with different labels are never combined.

        Raises:
            RoundRefused, RunBlocked, UploadRejected, UploadDropped, TimeoutError
        """
        deadline, learning = Deadline(timeout), self._rounds.at_start.learning
        model = ArrayModel(weights, self if learning else None)
        arrays, marked = model.fields(), model.buffers(buffers)
        seen = None if learning else self._rounds.progress(deadline).latest_lane
        purpose = Purpose("exchange", as_label(label), marked, lanes_seen=seen)
        had_result = self.last_result is not None
        result, info = self._exchange(Archive(arrays, weighting), purpose, deadline)
        if info.stale:
            warn_stale(learning=True, had_result=had_result)
        return model.exchanged(result)

    def sum(
        self, values: Mapping[Any, Any], *, label: object = None, timeout: float | None = None
    ) -> dict[Any, Array]:
        """Return the totals of all sites' values. It needs a per-field branch, and no assignment.

        Args:
            values: Numbers or arrays by name, in a dict or a pandas Series. Each total has the
                shape that was given. Integers are summed exactly, and floats as float64.
            label: What is being counted. Uploads with different labels are never combined.
            timeout: Seconds to wait for the other sites.

        Raises:
            RoundRefused, RunBlocked, UploadRejected, UploadDropped, TimeoutError
        """
        deadline, fields = Deadline(timeout), summands(values)
        purpose = Purpose("sum", as_label(label), lanes_seen=self._begin_question("sum", deadline))
        result, _ = self._exchange(Archive(fields, None, "federated_analytics"), purpose, deadline)
        return dict(zip(values.keys(), (result[name] for name in fields), strict=True))

    def latest(self, *, like: Any = None, wait: bool = False, timeout: float | None = None) -> Any:
        """Return the run's newest result, for a leaf that joins or restarts in mid-run.

        `last_result.round` is then its round. With no result yet this returns None. A model
        outlasts its expiry, but another result raises `ResultExpired`, as a deleted one does. In
        both cases `wait` waits for the next instead.

        Layers come as a list, and other fields as a flat dict. With `like`, a model as `exchange`
        takes it, the result has that model's structure and dtypes.
        """

        def usable(progress: Progress) -> bool:
            return not wait or bool(progress.latest and not progress.latest.expired)

        deadline, model = Deadline(timeout), None if like is None else ArrayModel(like, self)
        progress = self._rounds.await_progress(usable, "the next result", deadline)
        if (info := progress.latest) is None:
            self._rounds.start_afresh(progress.run_number)
            return None
        try:
            arrays = self._rounds.download(info.aggregation_id, archives.read_arrays, or_kept=True)
        except ResultExpired:
            if self._rounds.progress(deadline).latest == info:
                raise
            # A newer model has replaced it.
            return self.latest(like=like, wait=wait, timeout=deadline.left_s)
        self.queue.skip(str(info.aggregation_id))
        return model.resumed(arrays) if model else archives.as_given(arrays)

    @property
    def last_result(self) -> ResultInfo | None:
        """The result that this client received last: its `aggregation_id`, `round` and more."""
        return self._rounds.last_result

    @property
    def run_status(self) -> RunStatus:
        return self._rounds.progress().run_status

    @property
    def run_number(self) -> int:
        return self._rounds.progress().run_number

    def get_branch_config(self) -> dict[str, Any]:
        """Return the branch's `service`, and the `model_config` that its owner shares."""
        call = Call("GET", f"/config/branch/{self.branch_id}")
        return self._transport.data(call, dict[str, Any])

    def save_weights(self, file_path: StrPath, weighting: float, parameters: Any) -> str:
        """Save a model for `file_upload`, and return the path, which ends in `.npz`."""
        arrays = ArrayModel(parameters).fields()
        return Archive(arrays, weighting, "federated_learning").save(Path(file_path))

    def save_fields(
        self,
        entries: Mapping[str, Any],
        kind: PayloadKind = "federated_analytics",
        file_path: StrPath = "fields",
        weighting: float | None = None,
    ) -> str:
        """Save named values for `file_upload`. A single value becomes an array of one."""

        if kind not in get_args(PayloadKind):
            raise InvalidInput(f"`kind` must be {' or '.join(get_args(PayloadKind))}.")
        if weighting is None and kind == "federated_analytics":
            weighting = 0.0
        named = archives.named_arrays(as_fields(flat_entries(entries)))
        arrays = {name: np.atleast_1d(each) for name, each in named.items()}
        return Archive(arrays, weighting, kind).save(Path(file_path))

    def save_analytics(
        self,
        columns: Any,
        file_path: StrPath = "analytics",
        nan_policy: NanPolicy = "omit",
        *,
        min_count: int = 5,
    ) -> str:
        """Reduce each column of a DataFrame or dict to six numbers, saved for `file_upload`.

        A column of fewer than `min_count` values is refused, as its six numbers give them away.
        """
        return self.save_fields(bundle(columns, nan_policy, min_count), file_path=file_path)

    def read_analytics(
        self, result: StrPath | Mapping[str, Any], ddof: int = 0
    ) -> dict[str, ColumnStatistics]:
        """Return each column's pooled statistics from the result of a `save_analytics` round."""

        return read_analytics(result, ddof)

    def describe(
        self,
        table: Any,
        percentiles: float | Iterable[float] = (25, 50, 75),
        *,
        columns: Iterable[str] | None = None,
        categories: CategoryColumns = (),
        bins: Bins | None = None,
        exact: bool = False,
        min_count: int = 10,
        ddof: int = 1,
        timeout: float | None = None,
        log: StrPath | None = None,
    ) -> Description:
        """Return the statistics of all sites' records together. Every site makes the same call.

        Args:
            table: A DataFrame or a dict of columns, or a function that yields such chunks.
            percentiles: From 0 to 100, as in `np.percentile`.
            columns: The columns to describe. Left out, all of the table's.
            categories: The columns to count by category. All others must be numeric.
            bins: Asks for histograms: a number of bins or their edges, or a dict of those.
            exact: Narrows percentiles down to single records, whose values the sites then learn.
            min_count: The fewest values for which a column, a category or a bin is shared.
            ddof: The variance's divisor is `count - ddof`. pandas uses 1, and NumPy 0.
            timeout: Seconds to wait for the other sites, over all rounds.
            log: A file to which every value that is sent is added in readable form, as JSON.
        """

        question = Question(
            percentiles,
            columns=columns,
            categories=categories,
            bins=bins,
            exact=exact,
            min_count=min_count,
            ddof=ddof,
        )
        deadline = Deadline(timeout)
        seen = self._begin_question("describe", deadline)

        def step(fields: Mapping[str, Array], label: str, continues: bool) -> Result:
            purpose = Purpose("describe", label, continues=continues, lanes_seen=seen)
            pooled, info = self._exchange(
                Archive(fields, None, "federated_analytics"), purpose, deadline
            )
            return Result(pooled, str(info.aggregation_id))

        return describe(step, table, question, SentLog(log, self.branch_id))

    def file_upload(self, file_path: StrPath, *, label: object = None) -> str:
        """Put a saved archive in the open round, and return its id. `queue` gets the result's."""
        with Path(file_path).open("rb") as file:
            size = os.fstat(file.fileno()).st_size

            def pieces() -> Iterator[bytes]:
                file.seek(0)
                return iter(partial(file.read, archives.PIECE_BYTES), b"")

            uploaded = self._rounds.upload(pieces, size, Purpose("file_upload", as_label(label)))
        self.queue.expect(str(uploaded.file_id))
        if uploaded.overtaken_by:
            progress = self._rounds.progress()
            self.queue.skip_to(uploaded.overtaken_by, progress)  # Otherwise it would stay behind.
            warn_stale(learning=progress.learning, had_result=self.last_result is not None)
        return str(uploaded.file_id)

    def file_download(self, aggregation_id: str) -> str:
        """Save a result in `output_dir` once its checksums are verified, and return its path."""
        result_id = as_id(aggregation_id)
        path = Path(self.output_dir, f"{result_id}.npz")
        self._rounds.download(result_id, partial(archives.save_verified, path=path))
        return str(path)

    def send_performance_metrics(
        self, aggregation_id: object, data: str | Mapping[str, Any], mode: MetricsMode = "test"
    ) -> bool:
        """Report how a result did at this site. Only operators can read it."""
        report = {
            "mode": mode,
            "aggregation_id": None if aggregation_id is None else str(aggregation_id),
            "leaf_id": self.leaf_id,
            "branch_id": self.branch_id,
            "tree_id": self.tree_id,
            "data": data if isinstance(data, str) else json.dumps(data, default=_plain),
            "report_id": uuid4(),
        }
        sent = {key: report[key] for key in ("mode", "aggregation_id", "data")}
        self._log.add(lambda: {"call": "send_performance_metrics", **sent})
        self._transport.data(Call.json("POST", "/performance/analysis", report), str)
        return True

    def compare_start(self, *, model: str | None = None, frozen: str | None = None) -> None:
        """Raise `InvalidInput` if another site began this run with other SHA-256 digests.

        Args:
            model: The digest of the starting model, in hexadecimal.
            frozen: The digest of the frozen parameters that are not shared.
        """
        digests = {"model": model, "frozen": frozen}
        self._log.add(lambda: {"call": "compare_start", **digests})
        try:
            self._transport.data(Call.json("PUT", "/start", digests), str)
        except ServerError as error:
            if error.status != 409:
                raise
            raise InvalidInput(str(error)) from None

    def _exchange(
        self, archive: Archive, purpose: Purpose, deadline: Deadline
    ) -> tuple[dict[str, Array], ResultInfo]:
        result = self._rounds.exchange(archive, purpose, archives.read_arrays, deadline)
        assert self.last_result
        self.queue.skip(str(self.last_result.aggregation_id))
        return result, self.last_result

    def _begin_question(self, call: str, deadline: Deadline) -> int:
        """Return the lane of the newest result, having checked that the branch is per-field."""
        if (progress := self._rounds.progress(deadline)).learning:
            service = self.get_branch_config()["service"]["current"]
            raise InvalidInput(
                f"{call} needs a per-field branch, and this leaf's is {service!r}; ask the "
                "operator for a leaf of one."
            )
        return progress.latest_lane


def _credentials(given: Credentials | Mapping[str, Any] | StrPath | None) -> Credentials:
    if isinstance(given, Credentials):
        return given
    if isinstance(given, Mapping):
        return Credentials.from_dict(given)
    if path := given or os.environ.get("FEDGROVE_CREDENTIALS"):
        return Credentials.from_file(path)
    raise InvalidInput("Give the leaf's credentials file, or name it in FEDGROVE_CREDENTIALS.")


def _plain(value: Any) -> object:
    if not hasattr(value, "tolist"):
        raise InvalidInput(f"A metric of type {type(value).__name__} cannot be written as JSON.")
    return value.tolist()
