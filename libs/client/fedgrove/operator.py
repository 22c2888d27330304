"""What an operator's program uses: trees, branches, leaves, runs and their records."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self
from uuid import UUID

from pydantic import ValidationError

from fedgrove import archives, result_files
from fedgrove._http import transfers
from fedgrove._http.conditions import Conditions, change
from fedgrove._http.transport import Call, Transport
from fedgrove.config import APIConfig, StrPath, read_json_object
from fedgrove.errors import InvalidInput
from fedgrove.rounds import Keep, as_id
from fedgrove_schema.accounts import Account, ApiKey, IssuedKey, SignInLink, login_of
from fedgrove_schema.events import RunStatus
from fedgrove_schema.layout import Array
from fedgrove_schema.leaf_api import Run
from fedgrove_schema.members import Member, Role, RoleChange, Standing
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
from fedgrove_schema.run_reports import RunReport

type Id = UUID | str
type Json = Mapping[str, Any]

_PAGE = 200


class Operator:
    """Lists come newest first, and fetch further pages as they are read.

    The arguments `run_number`, `was` and `updated_at` name the state that a change was made
    against. If it has moved, the call raises `ServerError` with the code `changed_meanwhile`.
    """

    def __init__(self, url: str, api_key: str, api_config: APIConfig | None = None) -> None:
        config = replace(api_config or APIConfig(outage_s=30), host=url)
        api_key = api_key.strip()
        if not (api_key.isascii() and api_key.isprintable()):
            raise InvalidInput("The API key holds a character that no key has; copy it again.")
        self._transport = Transport(config, api_key)

    @classmethod
    def from_file(cls, path: StrPath) -> Self:
        """Connect with the `operator.json` that `fedgrove up` writes in its data folder."""
        remedy = "give the operator.json in the data folder of `fedgrove up`"
        try:
            access = OperatorAccess.model_validate(read_json_object(path, remedy))
        except ValidationError:
            raise InvalidInput(f"{path} lacks `url` or `api_key`; {remedy}.") from None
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

    def delete_tree(self, tree_id: Id) -> None:
        """Delete a tree, with its branches and all that they hold."""
        self._delete(f"/trees/{as_id(tree_id)}")

    def members(self, tree_id: Id) -> list[Member]:
        return self._transport.data(Call("GET", f"/trees/{as_id(tree_id)}/members"), list[Member])

    def set_member(
        self, tree_id: Id, account_name: str, role: Role, *, was: Standing | None = None
    ) -> RoleChange:
        """Give an account a role. `was` is the one that it had, or "none" to add it."""
        path, body = f"/trees/{as_id(tree_id)}/members", {"name": account_name, "role": role}
        roles = {login_of(member.name): member.role for member in self.members(tree_id)}
        found = {"was": roles.get(login_of(account_name), "none")}
        call = change(partial(_with_conditions, path, body), {"was": was}, found)
        return self._transport.data(call, RoleChange)

    def remove_member(self, tree_id: Id, account_id: Id, *, was: Role | None = None) -> None:
        path = f"/trees/{as_id(tree_id)}/members/{as_id(account_id)}"
        self._transport.data(Call("DELETE", path, {"was": was}, repeatable=False), str)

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

    def delete_branch(self, branch_id: Id) -> None:
        """Delete a branch, with its leaves, uploads, results and metrics."""
        self._delete(_at(branch_id))

    def configure(
        self,
        branch_id: Id,
        service: Json,
        model_config: Json | None = None,
        *,
        updated_at: datetime | None = None,
    ) -> Branch:
        """Replace a stopped branch's settings. A `model_config` that is left out stays."""
        body = {"service": service} | (
            {} if model_config is None else {"model_config": model_config}
        )
        return self._save(branch_id, Call.json("PUT", _at(branch_id, "config"), body), updated_at)

    def pace(
        self, branch_id: Id, *, updated_at: datetime | None = None, **settings: float | str | None
    ) -> Branch:
        """Change the quorum, deadline or expiry during a pause, and keep the run."""
        call = Call.json("PATCH", _at(branch_id, "pacing"), settings)
        return self._save(branch_id, call, updated_at)

    def fields(self, branch_id: Id) -> list[DiscoveredField]:
        return self._transport.data(Call("GET", _at(branch_id, "fields")), list[DiscoveredField])

    def operations(self) -> list[OperationInfo]:
        return self._transport.data(Call("GET", "/operations"), list[OperationInfo])

    def assign(self, branch_id: Id, field_primitives: Mapping[str, str]) -> Branch:
        """Replace a per-field branch's whole map from field to operation."""
        body = {"field_primitives": field_primitives}
        call = Call.json("PUT", _at(branch_id, "field-primitives"), body, repeatable=False)
        return self._transport.data(call, Branch)

    def create_leaf(self, branch_id: Id, name: str) -> LeafCredentials:
        """Add a site. Its credentials cannot be had again."""
        return self._transport.data(_creation(_at(branch_id, "leaves"), name=name), LeafCredentials)

    def leaves(self, branch_id: Id) -> Iterator[Leaf]:
        return self._pages(_at(branch_id, "leaves"), Leaf)

    def rotate_leaf(self, branch_id: Id, leaf_id: Id) -> LeafCredentials:
        """Revoke a leaf's token, if it has one, and return its new credentials."""
        call = Call("POST", _at(branch_id, "leaves", as_id(leaf_id), "token"), repeatable=False)
        return self._transport.data(call, LeafCredentials)

    def revoke_leaf(self, branch_id: Id, leaf_id: Id) -> None:
        """Shut a leaf out, and take its upload out of the open lane. Rotating lets it in again."""
        self._delete(_at(branch_id, "leaves", as_id(leaf_id), "token"))

    def delete_leaf(self, branch_id: Id, leaf_id: Id) -> None:
        """Revoke a leaf, and delete its uploads and metrics."""
        self._delete(_at(branch_id, "leaves", as_id(leaf_id)))

    def set_run(
        self,
        branch_id: Id,
        status: RunStatus,
        *,
        run_number: int | None = None,
        was: RunStatus | None = None,
        updated_at: datetime | None = None,
    ) -> Run:
        """Start, pause or stop. A stop discards the open round and the server's state."""
        branch = self.branch(branch_id)
        found: dict[str, object] = {"run_number": branch.run_number}
        # A stop holds for a run that is under way, even if a lost round has since paused it.
        if status != "stop" or branch.run_status == "stop":
            found["was"] = branch.run_status
        given = {"run_number": run_number, "was": was, "updated_at": updated_at}
        build = partial(_with_conditions, _at(branch_id, "run"), {"status": status})
        return self._transport.data(change(build, given, found), Run)

    def run_report(self, branch_id: Id) -> RunReport:
        """Return whom the round is waiting for, and the cause and remedy of what holds it up."""
        return self._transport.data(Call("GET", _at(branch_id, "run")), RunReport)

    def set_quorum(
        self, branch_id: Id, quorum: int | Literal["all"], *, was: int | None = None
    ) -> Branch:
        """Change the quorum without a pause: to go on without a site, or to wait for it again."""
        branch = self.branch(branch_id)
        found = {"was": branch.service.files_per_aggregation, "run_number": branch.run_number}
        body = {"files_per_aggregation": quorum}
        build = partial(_with_conditions, _at(branch_id, "quorum"), body)
        return self._transport.data(change(build, {"was": was}, found), Branch)

    def aggregations(self, branch_id: Id) -> Iterator[Aggregation]:
        return self._pages(_at(branch_id, "aggregations"), Aggregation)

    def aggregation(self, branch_id: Id, aggregation_id: Id) -> Aggregation:
        call = Call("GET", _at(branch_id, "aggregations", as_id(aggregation_id)))
        return self._transport.data(call, Aggregation)

    def audit(self, branch_id: Id, entry_type: str | None = None) -> Iterator[AuditEntry]:
        return self._pages(_at(branch_id, "audit"), AuditEntry, type=entry_type)

    def tree_audit(self, tree_id: Id, entry_type: str | None = None) -> Iterator[AuditEntry]:
        return self._pages(f"/trees/{as_id(tree_id)}/audit", AuditEntry, type=entry_type)

    def server_audit(self, entry_type: str | None = None) -> Iterator[AuditEntry]:
        """Yield, for an admin, every entry: those on accounts and sign-ins too."""
        return self._pages("/audit", AuditEntry, type=entry_type)

    def metrics(self, branch_id: Id, aggregation_id: Id | None = None) -> Iterator[LeafMetrics]:
        """Yield what the leaves reported, about one result or about all."""
        return self._pages(_at(branch_id, "metrics"), LeafMetrics, aggregation_id=aggregation_id)

    def result(self, branch_id: Id, aggregation_id: Id) -> list[Array] | dict[str, Array]:
        """Return an unexpired or kept result: layers as a list, and any other fields by name."""
        call = _result(branch_id, aggregation_id)
        return archives.as_given(self._fetch(call, archives.read_arrays))

    def download(self, branch_id: Id, aggregation_id: Id, path: StrPath) -> None:
        """Save an unexpired or kept result as an `.npz` or `.safetensors` file, as `path` says.

        A file named `adapter_model.safetensors` gets the names under which peft saves an adapter.
        """
        result_files.save(Path(path), partial(self._fetch, _result(branch_id, aggregation_id)))

    def keep_result(self, branch_id: Id, aggregation_id: Id) -> Aggregation:
        """Keep a result past its expiry, as a run's last model is, until it is deleted."""
        path = _at(branch_id, "aggregations", as_id(aggregation_id), "keep")
        return self._transport.data(Call("POST", path), Aggregation)

    def delete_result(self, branch_id: Id, aggregation_id: Id) -> Aggregation:
        """Delete a result now, even if it is kept."""
        call = replace(_result(branch_id, aggregation_id), method="DELETE")
        return self._transport.data(call, Aggregation)

    def account(self) -> Account:
        """Return the account that the API key belongs to."""
        return self._transport.data(Call("GET", "/account"), Account)

    def create_account(self, name: str, *, is_admin: bool = False) -> Account:
        return self._transport.data(_creation("/accounts", name=name, is_admin=is_admin), Account)

    def accounts(self) -> Iterator[Account]:
        return self._pages("/accounts", Account)

    def set_admin(self, account_id: Id, is_admin: bool) -> Account:
        call = Call.json("PATCH", self._of(account_id), {"is_admin": is_admin}, repeatable=False)
        return self._transport.data(call, Account)

    def set_subject(self, account_id: Id, subject: str | None) -> Account:
        """Say who may sign in to an account through single sign-on. None is nobody."""
        call = Call.json("PUT", f"{self._of(account_id)}/subject", {"subject": subject or ""})
        return self._transport.data(call, Account)

    def delete_account(self, account_id: Id) -> None:
        self._delete(self._of(account_id))

    def set_password(self, password: str, account_id: Id | None = None) -> None:
        """Here and below, the account is the caller's own unless an admin names another."""
        path, body = f"{self._of(account_id)}/password", {"password": password}
        self._transport.data(Call.json("PUT", path, body, repeatable=False), str)

    def sign_in_link(self, account_id: Id | None = None) -> SignInLink:
        """Return a link that signs in to the dashboard once, and end any earlier one."""
        call = Call("POST", f"{self._of(account_id)}/sign-in-links", repeatable=False)
        return self._transport.data(call, SignInLink)

    def create_key(self, name: str, account_id: Id | None = None) -> IssuedKey:
        return self._transport.data(_creation(f"{self._of(account_id)}/keys", name=name), IssuedKey)

    def api_keys(self, account_id: Id | None = None) -> Iterator[ApiKey]:
        return self._pages(f"{self._of(account_id)}/keys", ApiKey)

    def revoke_key(self, key_id: Id, account_id: Id | None = None) -> None:
        self._delete(f"{self._of(account_id)}/keys/{as_id(key_id)}")

    def _fetch[T](self, call: Call, keep: Keep[T]) -> T:
        return self._transport.send(call, lambda response: transfers.receive(response, keep))[1]

    def _save(self, branch_id: Id, call: Call, updated_at: datetime | None) -> Branch:
        given, found = {"updated_at": updated_at}, {"updated_at": self.branch(branch_id).updated_at}
        saving = change(lambda conditions: replace(call, query=conditions), given, found)
        return self._transport.data(saving, Branch)

    def _of(self, account_id: Id | None) -> str:
        return f"/accounts/{self.account().id if account_id is None else as_id(account_id)}"

    def _delete(self, path: str) -> None:
        self._transport.data(Call("DELETE", path, repeatable=False), str)

    def _pages[Item: (Tree, Branch, Leaf, Aggregation, AuditEntry, LeafMetrics, Account, ApiKey)](
        self, path: str, kind: type[Item], **query: object
    ) -> Iterator[Item]:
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


def _with_conditions(path: str, body: Json, conditions: Conditions) -> Call:
    return Call.json("PUT", path, {**body, **conditions})


def _result(branch_id: Id, aggregation_id: Id) -> Call:
    return Call("GET", _at(branch_id, "aggregations", as_id(aggregation_id), "result"))
