"""The arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]
DataDir = Annotated[
    Path | None,
    typer.Option(envvar="FEDGROVE_DATA_DIR", file_okay=False, help="The stack's data folder."),
]
BranchName = Annotated[
    str, typer.Argument(metavar="BRANCH", help="Its name, tree/name, or id.", show_default=False)
]
Limit = Annotated[int, typer.Option(min=1, help="The most rows to list, newest first.")]
