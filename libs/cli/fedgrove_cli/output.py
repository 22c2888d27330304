"""Prints what a command found, as a table or as JSON."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from itertools import islice
from typing import Any, NoReturn

import typer
lazy from pydantic_core import to_json
lazy from tabulate import tabulate


def fail(message: str) -> NoReturn:
    typer.echo(f"Error: {message}", err=True)
    raise typer.Exit(1)


def warn(message: str | None) -> None:
    if message:
        typer.echo(f"Warning: {message}", err=True)


def at_most[Row](rows: Iterator[Row], limit: int | None) -> list[Row]:
    """Return the first rows, and say so if that leaves any out."""
    first = list(islice(rows, limit))
    if next(rows, None) is not None:
        typer.echo(f"Only the newest {limit:,} are listed; raise --limit for more.", err=True)
    return first


def print_json(value: object) -> None:
    typer.echo(to_json(value, indent=2, inf_nan_mode="null").decode())


def report(value: object, as_json: bool, text: str) -> None:
    if as_json:
        print_json(value)
    else:
        typer.echo(text)


def show(
    rows: Sequence[Any], as_json: bool, columns: Sequence[str] | None = None, empty: str = "None."
) -> None:
    """Print models or dicts. JSON has all their keys, and the table those in `columns`."""
    if as_json:
        print_json(rows)
    elif rows:
        print_table([{key: dict(row)[key] for key in columns or row} for row in rows])
    else:
        typer.echo(empty)


def print_table(rows: Sequence[Mapping[str, object]]) -> None:
    cells = [{key.replace("_", " "): cell(value) for key, value in row.items()} for row in rows]
    typer.echo(tabulate(cells, headers="keys", disable_numparse=True))


def few(names: Sequence[str], most: int = 8) -> str:
    more = f" and {len(names) - most:,} more" if names[most:] else ""
    return ", ".join(map(cell, names[:most])) + more


def cell(value: object) -> str:
    """Return a value as text that a terminal cannot take for a command."""
    match value:
        case None:
            return "-"
        case bool():
            return "yes" if value else "no"
        case float():
            return f"{value:.6g}"
        case datetime():
            return f"{value.astimezone():%Y-%m-%d %H:%M:%S}"
    text = str(value)
    return text if text.isprintable() else repr(text)[1:-1]
