"""The commands that read what rounds produced."""

import json
from itertools import islice
from pathlib import Path
from typing import Annotated
from uuid import UUID

import typer

from fedgrove_cli.connection import open_branch
from fedgrove_cli.options import AsJson, BranchName, DataDir, Limit
from fedgrove_cli.output import fail, print_json, report, show
lazy from fedgrove import Operator
lazy from fedgrove.rounds import as_id

app = typer.Typer(name="result", help="A branch's rounds and results.", no_args_is_help=True)

Round = Annotated[
    int | None, typer.Option("--round", min=1, help="This round, of the last run that had one.")
]


@app.command("list")
def list_rounds(
    branch: BranchName, limit: Limit = 20, data_dir: DataDir = None, as_json: AsJson = False
) -> None:
    """List the rounds that have closed."""
    operator, found = open_branch(data_dir, branch)
    rounds = list(islice(operator.aggregations(found.id), limit))
    if as_json:
        return print_json(rounds)
    rows = [
        {
            "run": each.run_number,
            "round": each.round,
            "status": f"refused: {each.refusal.reason}"
            if each.refusal
            else ("result lost" if each.lost else each.status),
            "leaves": len(each.leaves),
            "finished_at": each.finished_at,
            "id": each.id,
        }
        for each in rounds
    ]
    return show(rows, False, None, "No round has closed yet; see `fedgrove run status`.")


@app.command()
def download(
    branch: BranchName,
    result_id: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="Left out, the newest result.")
    ] = None,
    number: Round = None,
    out: Annotated[Path | None, typer.Option(dir_okay=False, help="Left out, ID.npz.")] = None,
    data_dir: DataDir = None,
    as_json: AsJson = False,
) -> None:
    """Save a result as an .npz file."""

    if result_id and number:
        fail("Give a result's id or --round, not both.")
    operator, found = open_branch(data_dir, branch)
    chosen = as_id(result_id or _newest_result(operator, found.id, number))
    path = out or Path(f"{chosen}.npz")
    operator.download(found.id, chosen, path)
    report({"id": chosen, "path": str(path)}, as_json, f"Saved {path}")


@app.command()
def metrics(
    branch: BranchName,
    number: Round = None,
    limit: Limit = 50,
    data_dir: DataDir = None,
    as_json: AsJson = False,
) -> None:
    """List the metrics that the leaves reported, by round."""
    operator, found = open_branch(data_dir, branch)
    about = _newest_result(operator, found.id, number) if number else None
    reports = list(islice(operator.metrics(found.id, about), limit))
    if as_json:
        return print_json(reports)
    rows = [
        {
            "run": each.run_number,
            "round": each.round,
            "leaf": each.leaf_name,
            "mode": each.mode,
            "metrics": json.dumps(each.data, ensure_ascii=False),
        }
        for each in reports
    ]
    return show(rows, False, None, "No leaf has called send_performance_metrics yet.")


def _newest_result(operator: Operator, branch_id: UUID, number: int | None) -> UUID:
    results = (each for each in operator.aggregations(branch_id) if each.round)
    found = next((each.id for each in results if number in (None, each.round)), None)
    return found or fail(f"The branch has no {f'round {number}' if number else 'result'} yet.")
