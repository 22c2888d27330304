"""The simulate command."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from fedgrove_cli import settings
from fedgrove_cli.options import DataDir
from fedgrove_cli.output import fail
lazy from fedgrove import result_files
lazy from fedgrove_cli.simulate import copies
lazy from fedgrove_local.simulation import Simulation, service_for

app = typer.Typer()


@app.command()
def simulate(
    script: Annotated[Path, typer.Argument(help="A leaf's Python script, which calls Client().")],
    leaves: Annotated[int, typer.Option(min=1, max=1000, help="How many copies to run.")],
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[-- ARGUMENT...]", help="For the script; {index} becomes 0, 1, 2 and so on."
        ),
    ] = None,
    service: settings.ServiceOption = "average",
    quorum: settings.Quorum = None,
    deadline: settings.Deadline = None,
    min_files: settings.MinFiles = None,
    further: settings.Further = None,
    model_config: settings.ModelConfig = None,
    out: Annotated[
        Path | None,
        typer.Option(
            dir_okay=False, help="Save the last result in this .npz or .safetensors file."
        ),
    ] = None,
    data_dir: DataDir = None,
) -> None:
    """Try a leaf's script on this machine, with a stack that is gone afterwards.

    Each copy gets FEDGROVE_CREDENTIALS, FEDGROVE_LEAF_INDEX and FEDGROVE_LEAF_COUNT. If one fails,
    all are stopped. With --data-dir, the stack that runs there is used, and keeps the results.
    """

    if not script.is_file():
        fail(f"There is no file {script}; give the path of a leaf's Python script.")
    pacing = settings.pacing(quorum, None, None, deadline, min_files)
    chosen = service_for(leaves, settings.with_further({"current": service, **pacing}, further))
    shared = settings.read_model_config(model_config)
    if out:  # A bad path should fail now, and not after an hour of training.
        result_files.check_name(out)
        out.parent.mkdir(parents=True, exist_ok=True)
    if not data_dir:
        typer.echo("Starting PostgreSQL, RabbitMQ, MinIO and the services...", err=True)
    with Simulation(data_dir) as simulation, simulation.trial(leaves, chosen, shared) as trial:
        branch, operator = trial.branch, trial.operator
        typer.echo(f"Running {leaves} of {script} on the branch {branch.name}.", err=True)
        failure = copies.run(trial, [sys.executable, str(script.absolute())], arguments or [])
        last = next((each for each in operator.aggregations(branch.id) if each.round), None)
        if out and last:
            operator.download(branch.id, last.id, out)
            typer.echo(f"Saved the result of round {last.round} in {out}.", err=True)
        if failure:
            fail(failure)
        if out and not last:
            fail(f"No round was completed, so {out} was not written.")
        typer.echo(f"Every leaf finished. Rounds completed: {last.round if last else 0}.", err=True)
