"""The commands that start, pause, stop and watch a run."""

import shlex
import sys
from typing import Annotated

import typer

from fedgrove_cli.connection import open_branch
from fedgrove_cli.options import AsJson, BranchName, DataDir
from fedgrove_cli.output import cell, fail, few, print_json, report, warn
lazy from fedgrove import Operator
lazy from fedgrove_schema.events import RunStatus
lazy from fedgrove_schema.operator_api import Branch
lazy from fedgrove_schema.run_reports import Holdup

app = typer.Typer(name="run", help="A branch's run.", no_args_is_help=True)

_STATES = {"start": "started", "pause": "paused", "stop": "not started"}
_MOST_NAMED = 20


@app.command()
def start(branch: BranchName, data_dir: DataDir = None, as_json: AsJson = False) -> None:
    """Let the leaves upload."""
    _change(*open_branch(data_dir, branch), "start", as_json)


@app.command()
def pause(branch: BranchName, data_dir: DataDir = None, as_json: AsJson = False) -> None:
    """Hold uploads off, and keep the open round and the server's state."""
    _change(*open_branch(data_dir, branch), "pause", as_json)


@app.command()
def stop(
    branch: BranchName,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask, on a terminal.")] = False,
    data_dir: DataDir = None,
    as_json: AsJson = False,
) -> None:
    """End the run. Its uploads and the server's state are discarded; its results stay."""
    operator, found = open_branch(data_dir, branch)
    if sys.stdin.isatty() and not yes:
        question = (
            f"This discards the open round and the server's state. Stop run {found.run_number}?"
        )
        typer.confirm(question, abort=True, err=True)
    _change(operator, found, "stop", as_json)


@app.command()
def status(branch: BranchName, data_dir: DataDir = None, as_json: AsJson = False) -> None:
    """Show whom the round is waiting for, and the cause and remedy of whatever holds it up."""
    operator, found = open_branch(data_dir, branch)
    run = operator.run_report(found.id)
    last = next(operator.aggregations(found.id), None)
    last = last if last and last.run_number == run.run_number else None
    if as_json:
        return print_json(dict(run) | {"last_aggregation": last})
    typer.echo(f"Run {run.run_number} is {_STATES[run.run_status]}.")
    if last and last.status != "pending":
        which = f"Round {last.round}" if last.round else "The last round"
        typer.echo(f"{which} closed at {cell(last.closed_at)}; its status is {last.status}.")
    if run.combining:
        sites, closed_at = few(run.combining.sites, _MOST_NAMED), cell(run.combining.closed_at)
        typer.echo(f"A round closed at {closed_at}, and is being combined from: {sites}")
    if run.run_status != "stop" and (run.uploaded or not run.combining):
        typer.echo(f"The open round has {run.uploaded} of {run.needed} uploads.")
        typer.echo(f"Waiting for: {few(run.waiting_for, _MOST_NAMED) or 'nobody'}")
        if run.away:
            typer.echo(f"Not connected: {few(run.away, _MOST_NAMED)}")
    for holdup in run.holdups:
        _print_holdup(holdup)
    if run.way_on:
        command = f"fedgrove run quorum {shlex.quote(branch)} {run.way_on.quorum}"
        typer.echo(f"\nTo go on without {few(run.way_on.without, _MOST_NAMED)}: {command}")
    return _warn_of_settings(operator, found)


@app.command()
def quorum(
    branch: BranchName,
    uploads: Annotated[str, typer.Argument(help='How many leaves must upload, or "all".')],
    data_dir: DataDir = None,
    as_json: AsJson = False,
) -> None:
    """Change the quorum without a pause: to go on without a site, or to wait for it again."""
    operator, found = open_branch(data_dir, branch)
    if not uploads.isdecimal() and uploads.lower() != "all":
        fail(f'The quorum must be a whole number or "all", not {uploads!r}.')
    changed = operator.set_quorum(found.id, int(uploads) if uploads.isdecimal() else "all")
    if getattr(found.service, "min_files", None) != getattr(changed.service, "min_files", None):
        warn("the deadline is removed, because its min_files was above this quorum.")
    report(
        changed, as_json, f"A round closes with {changed.service.files_per_aggregation} uploads."
    )
    _warn_of_settings(operator, changed)


def _print_holdup(holdup: Holdup) -> None:
    times = f", {holdup.times:,} times" if holdup.times > len(holdup.sites) > 0 else ""
    typer.echo(f"\n{cell(holdup.headline)}{times}.")
    if holdup.sites and (holdup.kind == "lost" or holdup.sites[4:]):
        typer.echo(f"  Sites: {few(holdup.sites, _MOST_NAMED)}")
    for cause in holdup.cause.splitlines():
        typer.echo(f"  Cause: {cell(cause)}")
    if holdup.remedy:
        typer.echo(f"  Remedy: {cell(holdup.remedy)}")


def _change(operator: Operator, found: Branch, status: RunStatus, as_json: bool) -> None:
    run = operator.set_run(found.id, status, run_number=found.run_number)
    text = f"Run {run.run_number} of {found.name} is {_STATES[run.run_status]}."
    if run.run_number != found.run_number:
        text = f"Run {found.run_number} of {found.name} has ended."
    report(run, as_json, text)
    if status == "start":
        _warn_of_settings(operator, found)


def _warn_of_settings(operator: Operator, branch: Branch) -> None:
    leaves = sum(not leaf.revoked for leaf in operator.leaves(branch.id))
    warn(branch.caution)
    if (needed := branch.service.files_per_aggregation) > leaves:
        lower = ", or lower it with `fedgrove run quorum`"
        warn(
            f"a round needs {needed} uploads, and the branch has {leaves} leaves; add "
            f"leaves{'' if branch.service.every_leaf else lower}."
        )
