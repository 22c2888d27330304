"""The commands for leaves."""

import re
import shlex
from pathlib import Path
from typing import Annotated

import typer

from fedgrove_cli.confirming import Sure, confirm
from fedgrove_cli.connection import choose, matching, open_branch
from fedgrove_cli.options import AsJson, BranchName, DataDir
from fedgrove_cli.output import cell, fail, report, show
lazy from fedgrove import Credentials, InvalidInput, Operator
lazy from fedgrove_schema.operator_api import Branch, Leaf, LeafCredentials
lazy from fedgrove_system.atomic_files import replacing

app = typer.Typer(name="leaf", help="The sites of a branch.", no_args_is_help=True)

SiteName = Annotated[str, typer.Argument(metavar="SITE", help="Its name or id.")]
Folder = Annotated[Path, typer.Option(file_okay=False, help="The folder for credentials files.")]


@app.command()
def create(
    branch: BranchName,
    names: Annotated[list[str], typer.Argument(metavar="SITE...", help="A name for each site.")],
    out: Folder = Path(),
    data_dir: DataDir = None,
    as_json: AsJson = False,
) -> None:
    """Add sites, and write each one's credentials to SITE.json, which only you can read."""

    operator, found = open_branch(data_dir, branch)
    existing = list(operator.leaves(found.id))
    files = [out / credentials_file(name) for name in names]
    # All is checked first, because a token that was issued and not saved is lost.
    taken: set[str] = set()
    for name, file in zip(names, files, strict=True):
        if matching(existing, name):
            fail(f"The branch already has a leaf {name!r}; choose another name.")
        if file.exists() or file.name.casefold() in taken:
            fail(f"{file} would be overwritten; choose another name, or another folder with --out.")
        taken.add(file.name.casefold())
    rows = []
    for name, file in zip(names, files, strict=True):
        with replacing(file, private=True) as credentials:
            leaf = operator.create_leaf(found.id, name)
            credentials.write(_contents(leaf))
        rows.append({"name": leaf.name, "id": leaf.id, "credentials": str(file)})
    show(rows, as_json)
    if not as_json:
        typer.echo("\nGive each site its own file.")
        if found.run_status != "start":
            typer.echo(f"Next: fedgrove run start {shlex.quote(branch)}")


@app.command("list")
def list_leaves(branch: BranchName, data_dir: DataDir = None, as_json: AsJson = False) -> None:
    """List the sites, with when each was last seen and how many rounds it missed."""
    operator, found = open_branch(data_dir, branch)
    columns = ["name", "id", "connected", "last_seen_at", "rounds_missed", "uploaded", "revoked"]
    show(
        list(operator.leaves(found.id)), as_json, columns, "No leaves yet: `fedgrove leaf create`."
    )


@app.command()
def rotate(
    branch: BranchName,
    site: SiteName,
    out: Folder = Path(),
    data_dir: DataDir = None,
    as_json: AsJson = False,
) -> None:
    """End a site's token, and write its new credentials to SITE.json."""

    operator, found, leaf = _open_leaf(data_dir, branch, site)
    file = out / credentials_file(leaf.name)
    if file.exists() and _leaf_id_in(file) != str(leaf.id):
        fail(f"{file} is not this leaf's, and would be overwritten; choose a folder with --out.")
    with replacing(file, private=True) as credentials:
        credentials.write(_contents(operator.rotate_leaf(found.id, leaf.id)))
    row = {"name": leaf.name, "id": leaf.id, "credentials": str(file)}
    report(row, as_json, f"The old token no longer works. Give {cell(leaf.name)} the file {file}.")


@app.command()
def revoke(branch: BranchName, site: SiteName, data_dir: DataDir = None) -> None:
    """Shut a site out at once. `fedgrove leaf rotate` lets it in again."""
    operator, found, leaf = _open_leaf(data_dir, branch, site)
    operator.revoke_leaf(found.id, leaf.id)
    typer.echo(f"Revoked the token of {cell(leaf.name)}.")


@app.command()
def delete(branch: BranchName, site: SiteName, yes: Sure = False, data_dir: DataDir = None) -> None:
    """Shut a site out for good, and delete its uploads and metrics."""
    operator, found, leaf = _open_leaf(data_dir, branch, site)
    confirm(f"This deletes {cell(leaf.name)}, with its uploads and metrics.", yes)
    operator.delete_leaf(found.id, leaf.id)
    typer.echo(f"Deleted the leaf {cell(leaf.name)}.")


def _open_leaf(data_dir: Path | None, branch: str, site: str) -> tuple[Operator, Branch, Leaf]:
    operator, found = open_branch(data_dir, branch)
    return operator, found, choose(list(operator.leaves(found.id)), site, "leaf")


def _leaf_id_in(file: Path) -> str | None:

    try:
        return Credentials.from_file(file).id
    except InvalidInput:
        return None


def _contents(leaf: LeafCredentials) -> bytes:
    return leaf.model_dump_json(indent=2).encode() + b"\n"


def credentials_file(leaf_name: str) -> str:
    """Return a file's name that cannot be a path, an option or a hidden file."""
    stem = re.sub(r"[^\w.-]+", "-", leaf_name).strip(".-")[:60]
    return f"{stem or 'leaf'}.json"
