"""The demo command."""

from typing import Annotated

import typer

lazy from fedgrove_cli.demo.federation import run

app = typer.Typer()


@app.command()
def demo(
    rounds: Annotated[int, typer.Option(min=1, help="How many rounds to train.")] = 10,
    seed: Annotated[int, typer.Option(min=0, help="Picks the generated data.")] = 0,
) -> None:
    """Watch five sites train one model, on a stack that is gone afterwards."""

    run(rounds, seed)
