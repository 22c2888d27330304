"""Asks before something is deleted for good."""

import sys
from typing import Annotated

import typer

from fedgrove_cli.output import fail

Sure = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]


def confirm(consequence: str, sure: bool) -> None:
    if sure:
        return
    if not sys.stdin.isatty():
        fail(f"{consequence} Add --yes to go ahead.")
    typer.confirm(f"{consequence} Go ahead?", abort=True, err=True)
