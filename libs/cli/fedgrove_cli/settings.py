"""The options that make up a branch's settings."""

import json
import re
from pathlib import Path
from typing import Annotated, Any

import typer

from fedgrove_cli.output import fail
lazy from fedgrove.config import read_json_object

_PACING = {
    "files_per_aggregation": "--quorum",
    "input_expiry_time_s": "--input-expiry",
    "results_expiry_time_s": "--results-expiry",
    "round_deadline_s": "--deadline",
    "min_files": "--min-files",
}

ServiceOption = Annotated[
    str | None,
    typer.Option(
        callback=lambda name: name and name.lower(),
        help="average, median, trimmed-mean, maml, fedopt or per-field.",
    ),
]
Quorum = Annotated[
    str | None,
    typer.Option(
        "--quorum",
        "--files-per-aggregation",
        metavar="N|all",
        help="The uploads that fill a round. With all, a round waits for every leaf.",
    ),
]
InputExpiry = Annotated[int | None, typer.Option(help="Seconds for which an upload is kept.")]
ResultsExpiry = Annotated[int | None, typer.Option(help="Seconds for which a result is kept.")]
Deadline = Annotated[
    float | None,
    typer.Option(help="Seconds after its first upload that a round closes, given --min-files."),
]
MinFiles = Annotated[int | None, typer.Option(help="The fewest uploads that a deadline closes on.")]
Further = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="NAME=VALUE",
        help="Any other setting, such as trim_fraction=0.2 or server_optimizer.name=adam.",
    ),
]
ModelConfig = Annotated[
    Path | None, typer.Option(dir_okay=False, help="A JSON file that every leaf can read.")
]


def pacing(
    quorum: str | None,
    input_expiry: int | None,
    results_expiry: int | None,
    deadline: float | None,
    min_files: int | None,
) -> dict[str, Any]:
    """Return the options that were given, under the API's names."""
    given = (
        None if quorum is None else _quorum(quorum),
        input_expiry,
        results_expiry,
        deadline,
        min_files,
    )
    return {name: value for name, value in zip(_PACING, given, strict=True) if value is not None}


def _quorum(text: str) -> int | str:
    try:
        return "all" if text.strip().lower() == "all" else int(text)
    except ValueError:
        fail(f"--quorum takes a whole number or the word all, not {text!r}.")


def with_further(service: dict[str, Any], assignments: list[str] | None) -> dict[str, Any]:
    """Apply each NAME=VALUE. A value is JSON or a number if it can be, and text otherwise."""
    for assignment in assignments or ():
        name, equals, text = (part.strip() for part in assignment.partition("="))
        outer, dot, inner = name.partition(".")
        if not (equals and outer):
            fail(f"--set takes NAME=VALUE, not {assignment!r}.")
        try:
            value = json.loads(text)
        except ValueError:
            value = (
                float(text)
                if re.fullmatch(r"[+-]?(\d+\.?|\d*\.\d+)([eE][+-]?\d+)?", text)
                else text
            )
        nested = service.get(outer)
        if dot:
            value = (nested if isinstance(nested, dict) else {}) | {inner: value}
        service = service | {outer: value}
    return service


def read_model_config(path: Path | None) -> dict[str, Any] | None:
    return read_json_object(path, 'write it as in {"epochs": 5}') if path else None


def with_options(message: str) -> str:
    """Follow each of the API's names in a message with the option that sets it."""
    return re.sub(rf"\b({'|'.join(_PACING)})\b", lambda m: f"{m[0]} ({_PACING[m[0]]})", message)
