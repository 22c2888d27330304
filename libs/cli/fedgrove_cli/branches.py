"""The commands for branches and their settings."""

import json
import shlex
import sys
from typing import Annotated

import typer

from fedgrove_cli import settings
from fedgrove_cli.audit import print_entries
from fedgrove_cli.confirming import Sure, confirm
from fedgrove_cli.connection import choose, connect, matching, open_branch
from fedgrove_cli.options import AsJson, BranchName, DataDir, Limit
from fedgrove_cli.output import at_most, cell, fail, print_json, print_table, report, show, warn
lazy from fedgrove import ServerError
lazy from fedgrove_schema.operator_api import Branch

app = typer.Typer(name="branch", help="Federations and their settings.", no_args_is_help=True)

_DAY_S = 86400


@app.command()
def create(
    name: str,
    quorum: settings.Quorum = "all",
    tree: Annotated[str, typer.Option(help="Its project, which is created if new.")] = "default",
    service: settings.ServiceOption = "average",
    input_expiry: settings.InputExpiry = _DAY_S,
    results_expiry: settings.ResultsExpiry = 7 * _DAY_S,
    deadline: settings.Deadline = None,
    min_files: settings.MinFiles = None,
    further: settings.Further = None,
    model_config: settings.ModelConfig = None,
    data_dir: DataDir = None,
    as_json: AsJson = False,
) -> None:
    """Create a federation."""
    pacing = settings.pacing(quorum, input_expiry, results_expiry, deadline, min_files)
    chosen = settings.with_further({"current": service, **pacing}, further)
    shared = settings.read_model_config(model_config)
    operator = connect(data_dir)
    trees = list(operator.trees())
    is_new = not matching(trees, tree)
    parent = operator.create_tree(tree) if is_new else choose(trees, tree, "tree")
    try:
        branch = operator.create_branch(parent.id, name, chosen, shared)
    except ServerError:
        if is_new and not next(operator.branches(parent.id), None):
            operator.delete_tree(parent.id)
        raise
    warn(branch.caution)
    report(
        branch,
        as_json,
        f"Created the branch {branch.name} ({branch.id}).\n"
        f"Next: fedgrove leaf create {shlex.quote(branch.name)} SITE...",
    )


@app.command("list")
def list_branches(data_dir: DataDir = None, as_json: AsJson = False) -> None:
    """List the federations."""
    operator = connect(data_dir)
    branches = list(operator.branches())
    if as_json:
        return print_json(branches)
    trees = {tree.id: tree.name for tree in operator.trees()}
    rows = [
        {
            "tree": trees.get(branch.tree_id),
            "name": branch.name,
            "service": branch.service.current,
            "quorum": "all" if branch.service.every_leaf else branch.service.files_per_aggregation,
            "run": f"{branch.run_number} ({branch.run_status})",
            "id": branch.id,
        }
        for branch in branches
    ]
    return show(rows, False, None, "No branches yet: `fedgrove branch create --help`.")


@app.command("show")
def show_branch(branch: BranchName, data_dir: DataDir = None, as_json: AsJson = False) -> None:
    """Show a branch's settings."""
    _print(open_branch(data_dir, branch)[1], as_json)


@app.command()
def configure(
    branch: BranchName,
    service: settings.ServiceOption = None,
    quorum: settings.Quorum = None,
    input_expiry: settings.InputExpiry = None,
    results_expiry: settings.ResultsExpiry = None,
    deadline: settings.Deadline = None,
    min_files: settings.MinFiles = None,
    no_deadline: Annotated[bool, typer.Option("--no-deadline", help="Remove it.")] = False,
    further: settings.Further = None,
    model_config: settings.ModelConfig = None,
    data_dir: DataDir = None,
    as_json: AsJson = False,
) -> None:
    """Change settings. The quorum, deadline and expiry need a pause; the rest need a stop."""
    operator, found = open_branch(data_dir, branch)
    pacing = settings.pacing(quorum, input_expiry, results_expiry, deadline, min_files)
    if no_deadline:
        if deadline is not None or min_files is not None:
            fail("Give --deadline and --min-files, or --no-deadline, not both.")
        pacing |= {"round_deadline_s": None, "min_files": None}
    if not (service or further or model_config):
        if not pacing:
            fail("No setting was given; see `fedgrove branch configure --help`.")
        return _print(operator.pace(found.id, **pacing), as_json)
    kept = found.service.model_dump()
    if kept.pop("every_leaf", False):
        kept["files_per_aggregation"] = "all"
    if service and service != found.service.current:  # The old service's own settings go.
        if kept.get("field_primitives") and sys.stdin.isatty():
            question = (
                f"This erases the operations of {len(kept['field_primitives']):,} fields. Go on?"
            )
            typer.confirm(question, abort=True, err=True)
        common = ["files_per_aggregation", "input_expiry_time_s", "results_expiry_time_s"]
        common += [] if service == "per-field" else ["round_deadline_s", "min_files"]
        kept = {name: kept[name] for name in common if name in kept} | {"current": service}
    old = kept.get("server_optimizer")
    new = settings.with_further({}, further).get("server_optimizer")
    if old and isinstance(new, dict) and new.get("name", old["name"]) != old["name"]:
        del kept["server_optimizer"]  # Its rate and defaults would not suit another.
    changed = settings.with_further(kept | pacing, further)
    changed = {name: value for name, value in changed.items() if value is not None}
    shared = settings.read_model_config(model_config)
    return _print(
        operator.configure(found.id, changed, shared, updated_at=found.updated_at), as_json
    )


@app.command()
def audit(
    branch: BranchName, limit: Limit = 20, data_dir: DataDir = None, as_json: AsJson = False
) -> None:
    """Show what operators changed and which rounds were lost."""
    operator, found = open_branch(data_dir, branch)
    print_entries(at_most(operator.audit(found.id), limit), as_json)


@app.command()
def delete(branch: BranchName, yes: Sure = False, data_dir: DataDir = None) -> None:
    """Delete a federation, with its leaves, uploads, results and metrics."""
    operator, found = open_branch(data_dir, branch)
    confirm(f"This deletes {cell(found.name)}, with its leaves and results.", yes)
    operator.delete_branch(found.id)
    typer.echo(f"Deleted the branch {cell(found.name)}.")


def _print(branch: Branch, as_json: bool) -> None:
    warn(branch.caution)
    if as_json:
        return print_json(branch)
    values = {"name": branch.name, "id": branch.id, "service": branch.service.current}
    values |= branch.service.model_dump(exclude={"current"})
    values |= {"model_config": json.dumps(branch.shared_config, ensure_ascii=False)}
    return print_table([{"setting": name, "value": value} for name, value in values.items()])
