"""What an operator's program uses: trees, branches, leaves, runs and their records."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar
from uuid import UUID

from pydantic import ValidationError

from fedgrove import archives, transfers
from fedgrove.config import APIConfig, StrPath
from fedgrove.errors import InvalidInput
from fedgrove.rounds import as_id
from fedgrove.transport import Call, Transport
from fedgrove_schema.events import RunStatus
from fedgrove_schema.layout import Array
from fedgrove_schema.leaf_api import Run
from fedgrove_schema.operator_api import (
    Aggregation,
    AuditEntry,
    Branch,
    DiscoveredField,
    Leaf,
    LeafCredentials,
    LeafMetrics,
    OperationInfo,
    OperatorAccess,
    Tree,
)

Item = TypeVar("Item", Tree, Branch, Leaf, Aggregation, AuditEntry, LeafMetrics)
Id = UUID | str
Json = Mapping[str, Any]

_PAGE = 200


class Operator:
    """Lists come newest first, and fetch further pages as they are read."""

    def __init__(self, url: str, api_key: str, api_config: APIConfig | None = None) -> None:
        config = replace(api_config or APIConfig(outage_s=30), host=url)
        self._transport = Transport(config, api_key.strip())

    @classmethod
    def from_file(cls, path: StrPath) -> Self:
        """Connect with the `operator.json` that `fedgrove up` writes in its data folder."""
        try:
            access = OperatorAccess.model_validate_json(Path(path).read_bytes())
        except ValidationError:
            raise InvalidInput(f"{path} is not a JSON object with `url` and `api_key`.") from None
        return cls(access.url, access.api_key)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.close()

    def create_tree(self, name: str) -> Tree:
        return self._transport.data(_creation("/trees", name=name), Tree)

    def trees(self) -> Iterator[Tree]:
        return self._pages("/trees", Tree)

    def create_branch(
        self, tree_id: Id, name: str, service: Json, model_config: Json | None = None
    ) -> Branch:
        path = f"/trees/{as_id(tree_id)}/branches"
        call = _creation(path, name=name, service=service, model_config=model_config)
        return self._transport.data(call, Branch)

    def branches(self, tree_id: Id | None = None) -> Iterator[Branch]:
        return self._pages(f"/trees/{as_id(tree_id)}/branches" if tree_id else "/branches", Branch)

    def branch(self, branch_id: Id) -> Branch:
        return self._transport.data(Call("GET", _at(branch_id)), Branch)

    def configure(self, branch_id: Id, service: Json, model_config: Json | None = None) -> Branch:
        """Replace a stopped branch's settings. A `model_config` that is left out stays."""
        body = {"service": service} | (
            {} if model_config is None else {"model_config": model_config}
        )
        return self._transport.data(Call.json("PUT", _at(branch_id, "config"), body), Branch)

    def pace(self, branch_id: Id, **settings: float | None) -> Branch:
        """Change the quorum, deadline or expiry during a pause, and keep the run."""
        return self._transport.data(Call.json("PATCH", _at(branch_id, "pacing"), settings), Branch)

    def fields(self, branch_id: Id) -> list[DiscoveredField]:
        return self._transport.data(Call("GET", _at(branch_id, "fields")), list[DiscoveredField])

    def operations(self) -> list[OperationInfo]:
        return self._transport.data(Call("GET", "/operations"), list[OperationInfo])

    def assign(self, branch_id: Id, field_primitives: Mapping[str, str]) -> Branch:
        """Replace a per-field branch's whole map from field to operation."""
        body = {"field_primitives": field_primitives}
        call = Call.json("PUT", _at(branch_id, "field-primitives"), body)
        return self._transport.data(call, Branch)

    def create_leaf(self, branch_id: Id, name: str) -> LeafCredentials:
        """Add a site. Its credentials cannot be had again."""
        return self._transport.data(_creation(_at(branch_id, "leaves"), name=name), LeafCredentials)

    def leaves(self, branch_id: Id) -> Iterator[Leaf]:
        return self._pages(_at(branch_id, "leaves"), Leaf)

    def set_run(self, branch_id: Id, status: RunStatus) -> Run:
        """Start, pause or stop. A stop discards the open round and the server's state."""
        return self._transport.data(
            Call.json("PUT", _at(branch_id, "run"), {"status": status}), Run
        )

    def aggregations(self, branch_id: Id) -> Iterator[Aggregation]:
        return self._pages(_at(branch_id, "aggregations"), Aggregation)

    def audit(self, branch_id: Id, entry_type: str | None = None) -> Iterator[AuditEntry]:
        return self._pages(_at(branch_id, "audit"), AuditEntry, type=entry_type)

    def metrics(self, branch_id: Id, aggregation_id: Id | None = None) -> Iterator[LeafMetrics]:
        """Yield what the leaves reported, about one result or about all."""
        return self._pages(_at(branch_id, "metrics"), LeafMetrics, aggregation_id=aggregation_id)

    def result(self, branch_id: Id, aggregation_id: Id) -> list[Array] | dict[str, Array]:
        """Return an unexpired result: layers as a list, and any other fields by name."""
        read = partial(transfers.receive, keep=archives.read_arrays)
        return archives.as_given(self._transport.send(_result(branch_id, aggregation_id), read)[1])

    def download(self, branch_id: Id, aggregation_id: Id, path: StrPath) -> None:
        """Save an unexpired result as an `.npz` file."""
        save = partial(archives.save_verified, path=Path(path))
        self._transport.send(
            _result(branch_id, aggregation_id), partial(transfers.receive, keep=save)
        )

    def _pages(self, path: str, kind: type[Item], **query: object) -> Iterator[Item]:
        before = None
        while True:
            call = Call("GET", path, {**query, "limit": _PAGE, "before": before})
            page: list[Item] = self._transport.data(call, list[kind])  # type: ignore[valid-type]
            yield from page
            if len(page) < _PAGE:
                return
            before = page[-1].id


def _at(branch_id: Id, *parts: object) -> str:
    return "/".join(["/branches", *map(str, (as_id(branch_id), *parts))])


def _creation(path: str, **body: object) -> Call:
    return Call.json("POST", path, body, repeatable=False)


def _result(branch_id: Id, aggregation_id: Id) -> Call:
    return Call("GET", _at(branch_id, "aggregations", as_id(aggregation_id), "result"))
