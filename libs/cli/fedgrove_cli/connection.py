"""Finds the server that a command is meant for, and the things on it by name."""

import os
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from fedgrove_cli.output import fail
lazy from fedgrove import Operator
lazy from fedgrove_local import discovery
lazy from fedgrove_schema.accounts import Account, ApiKey
lazy from fedgrove_schema.members import Member
lazy from fedgrove_schema.operator_api import Branch, Leaf, Tree

type _Named = Tree | Branch | Leaf | Account | ApiKey | Member


def named_server() -> tuple[str, str]:
    """Return the environment's URL and API key. Windows' `set X="..."` keeps the quotes."""
    names = "FEDGROVE_URL", "FEDGROVE_API_KEY"
    url, api_key = (os.environ.get(name, "").strip().strip("\"'") for name in names)
    return url, api_key


def connect(data_dir: Path | None) -> Operator:

    url, api_key = named_server()
    if url and not data_dir:
        return Operator(url, api_key or fail("FEDGROVE_URL is set; set FEDGROVE_API_KEY too."))
    if not data_dir and not find_spec("fastapi"):  # A site has only the SDK, and so no stack.
        fail("No server is named; set FEDGROVE_URL and FEDGROVE_API_KEY.")

    access = discovery.find(data_dir).operator_access()
    return Operator(access.url, access.api_key)


def open_tree(data_dir: Path | None, name: str) -> tuple[Operator, Tree]:
    operator = connect(data_dir)
    return operator, choose(list(operator.trees()), name, "tree")


def open_branch(data_dir: Path | None, name: str) -> tuple[Operator, Branch]:
    operator = connect(data_dir)
    branches = list(operator.branches())
    if "/" in name and not matching(branches, name):
        tree_name, _, name = name.partition("/")
        tree = choose(list(operator.trees()), tree_name, "tree")
        branches = [branch for branch in branches if branch.tree_id == tree.id]
    return operator, choose(branches, name, "branch")


def matching[T: _Named](items: Sequence[T], name: str) -> list[T]:
    exact = [item for item in items if name in (item.name, str(item.id))]
    return exact or [item for item in items if item.name.casefold() == name.strip().casefold()]


def choose[T: _Named](items: Sequence[T], name: str, kind: str) -> T:
    found = matching(items, name)
    if not found:
        fail(f"There is no {kind} {name!r}; see `fedgrove {kind} list`.")
    if len(found) > 1:
        ids = ", ".join(str(item.id) for item in found[:5])
        fail(f"More than one {kind} is named {name!r}; give its id instead ({ids}).")
    return found[0]
