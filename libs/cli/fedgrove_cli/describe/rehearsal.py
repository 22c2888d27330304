"""Prints what a dry run of `describe` would have sent."""

import json
from collections.abc import Sequence
from typing import Any

import typer

from fedgrove_cli.output import cell

_MOST_BINS = 4


def show(accounts: Sequence[dict[str, Any]]) -> None:
    typer.echo("Nothing was sent. This is what would leave the site if it were the only one.")
    typer.echo("With others, the pooled values decide the bins and the number of rounds.\n")
    typer.echo("Round 1, and again with every later one")
    for key, value in accounts[0]["header"].items():
        if key not in ("step", "previous_aggregation"):
            typer.echo(f"  {key}: {cell(value)}")
    for account in accounts[1:]:
        typer.echo(f"\nRound {account['step']}")
        for column, parts in account["columns"].items():
            if parts.get("withheld"):
                typer.echo(f"  {cell(column)}: withheld, as it has too few values")
            elif parts.get("count") == 0:
                typer.echo(f"  {cell(column)}: no values; missing {parts['missing']}")
            else:
                said = "; ".join(f"{key} {_brief(key, value)}" for key, value in parts.items())
                typer.echo(f"  {cell(column)}: {cell(said)}")
    typer.echo("\nWith --json, every bin is shown.")


def _brief(key: str, value: Any) -> str:
    if key not in ("bins", "histogram"):
        return json.dumps(value, ensure_ascii=False)
    shown = [f"{each['count']} up to {_edge(each['up_to'])}" for each in value[:_MOST_BINS]]
    more = f" and {len(value) - _MOST_BINS:,} more" if value[_MOST_BINS:] else ""
    return f"[{', '.join(shown)}{more}]"


def _edge(edge: float | str) -> str:
    return edge if isinstance(edge, str) else f"{edge:.6g}"
