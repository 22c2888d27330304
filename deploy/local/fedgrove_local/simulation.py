"""Tries a federation on one machine, through the real services."""

import os
import secrets
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError

from fedgrove import Client, InvalidInput, Operator, ServerError
from fedgrove_local.background import background_stack
from fedgrove_local.discovery import once_serving
from fedgrove_local.errors import StackError
from fedgrove_local.folder import DataFolder
from fedgrove_schema.model import explain
from fedgrove_schema.operator_api import Branch, LeafCredentials
from fedgrove_schema.services import EVERY_LEAF, SERVICE

_TREE = "simulations"
_DAY_S = 86400
#: A leaf that has sent its last upload may need a moment to end.
_STARVED_S = 3


def service_for(leaves: int, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Complete and check a service's settings. The default averages, and waits for every leaf."""
    service = {
        "current": "average",
        "files_per_aggregation": leaves,
        "input_expiry_time_s": _DAY_S,
        "results_expiry_time_s": _DAY_S,
        **settings,
    }
    if service["files_per_aggregation"] == EVERY_LEAF:
        service["files_per_aggregation"] = leaves
    try:
        quorum = SERVICE.validate_python(service).files_per_aggregation
    except ValidationError as error:
        raise InvalidInput(f"The settings are invalid: {explain(error.errors())}.") from None
    if quorum > leaves:
        raise InvalidInput(f"A quorum of {quorum} needs more leaves than {leaves}; lower it.")
    return service


class Trial:
    """A started branch, and the credentials of its leaves."""

    def __init__(self, operator: Operator, branch: Branch, leaves: list[LeafCredentials]) -> None:
        self.operator, self.branch, self.leaves = operator, branch, leaves
        self._fed_at = time.monotonic()

    def check_not_starved(self, running: Collection[int]) -> None:
        """Raise if the leaves that still run all wait for a round that only others could fill."""
        service = self.branch.service
        needed = getattr(service, "min_files", None) or service.files_per_aggregation
        if 0 < len(running) < needed:
            waiting = {leaf.id for leaf in self.operator.leaves(self.branch.id) if leaf.uploaded}
            if len(waiting) < needed and all(self.leaves[n].id in waiting for n in running):
                if time.monotonic() - self._fed_at < _STARVED_S:
                    return
                raise InvalidInput(
                    f"{', '.join(self.leaves[n].name for n in running)} would wait for ever: the "
                    f"round has {len(waiting)} of the {needed} uploads that it needs, and the "
                    "other leaves have ended; make every leaf stop at the same round."
                )
        self._fed_at = time.monotonic()


class Simulation:
    """Starts a stack that is gone afterwards, or uses the one that runs in `data_dir`."""

    def __init__(self, data_dir: Path | str | None = None) -> None:
        self._resources = ExitStack()
        self._borrowed = data_dir or os.environ.get("FEDGROVE_DATA_DIR")
        if not self._borrowed:
            access = self._resources.enter_context(background_stack()).access
        elif once_serving(folder := DataFolder(Path(self._borrowed))):
            access = folder.operator_access()
        else:
            raise StackError(
                f"No stack is running in {folder.path}; start `fedgrove up`, or name no data "
                "folder to get a stack for this simulation alone."
            )
        self.operator = self._resources.enter_context(Operator(access.url, access.api_key))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._resources.close()

    @contextmanager
    def trial(
        self, leaves: int, service: Mapping[str, Any], model_config: Mapping[str, Any] | None = None
    ) -> Iterator[Trial]:
        """Yield a new branch. Its run is stopped afterwards, which wakes any leaf that waits."""
        operator, service = self.operator, service_for(leaves, service)
        try:
            tree = operator.create_tree(_TREE)
        except ServerError:  # An earlier simulation has made it, or one that runs beside this.
            if not (found := [each for each in operator.trees() if each.name.lower() == _TREE]):
                raise
            tree = found[0]
        name = f"{service['current']}-{secrets.token_hex(3)}"
        branch = operator.create_branch(tree.id, name, service, model_config)
        credentials = [operator.create_leaf(branch.id, f"leaf-{index}") for index in range(leaves)]
        operator.set_run(branch.id, "start")
        stack_lives = True
        try:
            yield Trial(operator, branch, credentials)
        except KeyboardInterrupt:
            stack_lives = bool(self._borrowed)  # Ctrl-C reaches a stack of our own too.
            raise
        finally:
            if stack_lives:
                operator.set_run(branch.id, "stop")

    def run[Site, T](
        self,
        work: Callable[[Client, Site], T],
        sites: Sequence[Site],
        model_config: Mapping[str, Any] | None = None,
        **service: Any,
    ) -> list[T]:
        """Call `work(client, site)` for all sites at once, on a new branch with these settings.

        Returns what each call returned. The first failure is raised, and stops the run.
        """
        with self.trial(len(sites), service, model_config) as trial:
            calls = [_start(work, *pair) for pair in zip(trial.leaves, sites, strict=True)]
            while True:
                ended, running = wait(calls, 1, FIRST_EXCEPTION)
                for call in ended:
                    call.result()
                if not running:
                    return [call.result() for call in calls]
                trial.check_not_starved([n for n, call in enumerate(calls) if call in running])


def _start[Site, T](
    work: Callable[[Client, Site], T], leaf: LeafCredentials, site: Site
) -> Future[T]:
    outcome: Future[T] = Future()

    def call() -> None:
        try:
            with Client(leaf.model_dump()) as client:
                outcome.set_result(work(client, site))
        except BaseException as error:
            error.add_note(f"This happened at {leaf.name}.")
            outcome.set_exception(error)

    # This is a daemon thread, because a pool would keep the program alive until training ended.
    threading.Thread(target=call, name=leaf.name, daemon=True).start()
    return outcome
