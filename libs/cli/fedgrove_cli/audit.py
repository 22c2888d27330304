"""The command that reads the audit log of a tree or the whole server."""

import json
from collections.abc import Sequence
from typing import Annotated

import typer

from fedgrove_cli.connection import connect, open_tree
from fedgrove_cli.options import AsJson, DataDir, Limit
from fedgrove_cli.output import at_most, cell, print_json
lazy from fedgrove_schema.operator_api import AuditEntry

app = typer.Typer()


@app.command()
def audit(
    tree: Annotated[str | None, typer.Argument(help="Left out, the whole server's.")] = None,
    entry_type: Annotated[
        str | None, typer.Option("--type", help="Such as leaf.revoked, or all of leaf.")
    ] = None,
    limit: Limit = 20,
    data_dir: DataDir = None,
    as_json: AsJson = False,
) -> None:
    """Show who changed what, and when."""
    if tree is None:
        entries = connect(data_dir).server_audit(entry_type)
    else:
        operator, found = open_tree(data_dir, tree)
        entries = operator.tree_audit(found.id, entry_type)
    print_entries(at_most(entries, limit), as_json)


def print_entries(entries: Sequence[AuditEntry], as_json: bool) -> None:
    if as_json:
        return print_json(entries)
    for entry in entries:
        detail = dict(entry.model_extra or {})
        message = detail.get("message") or json.dumps(detail, ensure_ascii=False)
        who = f"  by {cell(entry.operator_name)}" if entry.operator_name else ""
        place = "/".join(filter(None, [entry.tree_name, entry.branch_name]))
        where = f"  in {cell(place)}" if place else ""
        typer.echo(f"{cell(entry.at)} {entry.at.astimezone():%Z}  {entry.type}{who}{where}")
        for line in str(message).splitlines() if detail else ():
            typer.echo(f"    {cell(line)}")
    return None
