"""The commands that read, keep and delete what rounds produced."""

import json
import math
from pathlib import Path
from typing import Annotated
from uuid import UUID

import typer

from fedgrove_cli.confirming import Sure, confirm
from fedgrove_cli.connection import open_branch
from fedgrove_cli.options import AsJson, BranchName, DataDir, Limit
from fedgrove_cli.output import at_most, cell, fail, few, print_json, report, show
lazy from fedgrove import Operator, result_files
lazy from fedgrove.rounds import as_id
lazy from fedgrove_schema.metrics import numbers_in
lazy from fedgrove_schema.operator_api import Aggregation

app = typer.Typer(name="result", help="A branch's rounds and results.", no_args_is_help=True)

ResultId = Annotated[
    str | None, typer.Argument(metavar="[ID]", help="Left out, the newest result.")
]
Round = Annotated[
    int | None, typer.Option("--round", min=1, help="This round, of the last run that had one.")
]


@app.command("list")
def list_rounds(
    branch: BranchName, limit: Limit = 20, data_dir: DataDir = None, as_json: AsJson = False
) -> None:
    """List the rounds that have closed."""
    operator, found = open_branch(data_dir, branch)
    rounds = at_most(operator.aggregations(found.id), limit)
    if as_json:
        return print_json(rounds)
    rows = [
        {
            "run": each.run_number,
            "round": each.round,
            "status": f"refused: {each.refusal.reason}"
            if each.refusal
            else ("result lost" if each.lost else each.status),
            "sites": len(each.leaves) if each.sites is None else each.sites,
            "finished_at": each.finished_at,
            "expires": _expiry(each),
            "id": each.id,
        }
        for each in rounds
    ]
    return show(rows, False, None, "No round has closed yet; see `fedgrove run status`.")


@app.command()
def download(
    branch: BranchName,
    result_id: ResultId = None,
    number: Round = None,
    out: Annotated[
        Path | None,
        typer.Option(dir_okay=False, help="It ends in .npz or .safetensors. Left out, ID.npz."),
    ] = None,
    data_dir: DataDir = None,
    as_json: AsJson = False,
) -> None:
    """Save a result as an .npz or .safetensors file.

    A file named adapter_model.safetensors gets the names under which peft saves an adapter.
    """
    if out:
        result_files.check_name(out)  # A bad name is the first thing to report.
    operator, found = open_branch(data_dir, branch)
    chosen = _choose(operator, found.id, result_id, number)
    path = out or Path(f"{chosen}.npz")
    operator.download(found.id, chosen, path)
    report({"id": chosen, "path": str(path)}, as_json, f"Saved {path}")


@app.command()
def keep(
    branch: BranchName,
    result_id: ResultId = None,
    number: Round = None,
    data_dir: DataDir = None,
    as_json: AsJson = False,
) -> None:
    """Keep a result past its expiry, as a run's last model is, until it is deleted."""
    operator, found = open_branch(data_dir, branch)
    kept = operator.keep_result(found.id, _choose(operator, found.id, result_id, number))
    report(kept, as_json, f"Keeping {_name(kept)} until it is deleted.")


@app.command()
def delete(
    branch: BranchName,
    result_id: ResultId = None,
    number: Round = None,
    yes: Sure = False,
    data_dir: DataDir = None,
    as_json: AsJson = False,
) -> None:
    """Delete a result now, even if it is kept."""
    operator, found = open_branch(data_dir, branch)
    chosen = operator.aggregation(found.id, _choose(operator, found.id, result_id, number))
    if chosen.round:  # Otherwise the server says why there is nothing to delete.
        what = ", which is that run's last model" if chosen.kept == "last_model" else ""
        confirm(f"This deletes {_name(chosen)} of {cell(found.name)}{what}.", yes)
    report(operator.delete_result(found.id, chosen.id), as_json, f"Deleted {_name(chosen)}.")


@app.command()
def metrics(
    branch: BranchName,
    number: Round = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Left out, all are listed.")] = None,
    data_dir: DataDir = None,
    as_json: AsJson = False,
) -> None:
    """List the metrics that the leaves reported, by round."""
    operator, found = open_branch(data_dir, branch)
    about = _newest_result(operator, found.id, number) if number else None
    reports = at_most(operator.metrics(found.id, about), limit)
    if as_json:
        return print_json(reports)
    rows = [
        {
            "run": each.run_number,
            "round": each.round,
            "leaf": each.leaf_name,
            "mode": each.mode,
            "metrics": json.dumps(each.data, ensure_ascii=False),
            "not_finite": few([name for name, v in numbers_in(each.data) if math.isnan(v)]) or None,
        }
        for each in reports
    ]
    if not any(row["not_finite"] for row in rows):
        for row in rows:
            del row["not_finite"]
    return show(rows, False, None, "No leaf has called send_performance_metrics yet.")


def _expiry(found: Aggregation) -> object:
    if found.kept and not found.lost:
        return "kept: last model" if found.kept == "last_model" else "kept"
    return found.expires_at


def _name(found: Aggregation) -> str:
    return f"the result of round {found.round} of run {found.run_number}"


def _choose(operator: Operator, branch_id: UUID, result_id: str | None, number: int | None) -> UUID:
    if result_id and number:
        fail("Give a result's id or --round, not both.")
    return as_id(result_id or _newest_result(operator, branch_id, number))


def _newest_result(operator: Operator, branch_id: UUID, number: int | None) -> UUID:
    results = (each for each in operator.aggregations(branch_id) if each.round)
    found = next((each.id for each in results if number in (None, each.round)), None)
    return found or fail(f"The branch has no {f'round {number}' if number else 'result'} yet.")
