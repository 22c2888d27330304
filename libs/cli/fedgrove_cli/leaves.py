"""The commands for leaves."""

import re
import shlex
from pathlib import Path
from typing import Annotated

import typer

from fedgrove_cli.connection import matching, open_branch
from fedgrove_cli.options import AsJson, BranchName, DataDir
from fedgrove_cli.output import fail, show

app = typer.Typer(name="leaf", help="The sites of a branch.", no_args_is_help=True)


@app.command()
def create(
    branch: BranchName,
    names: Annotated[list[str], typer.Argument(metavar="SITE...", help="A name for each site.")],
    out: Annotated[
        Path, typer.Option(file_okay=False, help="The folder for their credentials files.")
    ] = Path(),
    data_dir: DataDir = None,
    as_json: AsJson = False,
) -> None:
    """Add sites, and write each one's credentials to SITE.json, which only you can read."""
    from fedgrove.saving import replacing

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
            credentials.write(leaf.model_dump_json(indent=2).encode() + b"\n")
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
    columns = ["name", "id", "last_seen_at", "rounds_missed", "uploaded"]
    show(
        list(operator.leaves(found.id)), as_json, columns, "No leaves yet: `fedgrove leaf create`."
    )


def credentials_file(leaf_name: str) -> str:
    """Return a file's name that cannot be a path, an option or a hidden file."""
    stem = re.sub(r"[^\w.-]+", "-", leaf_name).strip(".-")[:60]
    return f"{stem or 'leaf'}.json"
