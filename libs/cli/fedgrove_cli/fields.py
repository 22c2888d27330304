"""The commands that give a per-field branch's fields their operations."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

import typer

from fedgrove_cli.connection import connect, open_branch
from fedgrove_cli.field_advice import next_step, resume, warn_of_operations
from fedgrove_cli.options import AsJson, BranchName, DataDir
from fedgrove_cli.output import cell, fail, few, print_json, print_table, report, show
lazy from fedgrove import Operator
lazy from fedgrove_schema.names import visible
lazy from fedgrove_schema.operator_api import Branch, DiscoveredField, FieldVariant
lazy from fedgrove_schema.refusals import REFUSAL_AUDIT_TYPE

app = typer.Typer(name="field", help="A per-field branch's fields.", no_args_is_help=True)

_ABOUT_ASSIGNMENTS = ("unassigned_field", "field_missing", "field_absent")


@app.command("list")
def list_fields(branch: BranchName, data_dir: DataDir = None, as_json: AsJson = False) -> None:
    """List the fields that the leaves have sent, with who sent each and its operation."""
    operator, found, _ = _open(data_dir, branch)
    fields = operator.fields(found.id)
    if as_json or not fields:
        return show(fields, as_json, None, "No fields yet: have every leaf upload once.")
    names = {leaf.id: leaf.name for leaf in operator.leaves(found.id)}
    everyone = {leaf for field in fields for leaf in field.leaves}
    rows = [
        {
            "name": visible(field.name),
            "shape": variant.shape,
            "dtype": variant.dtype,
            "sent_by": few([names.get(leaf, str(leaf)) for leaf in variant.leaves], 4) or None,
            "operation": field.operation,
            "suggested": None if field.operation else field.suggested,
            "fault": _fault(field, [names.get(i, str(i)) for i in everyone - set(field.leaves)]),
        }
        for field in fields
        for variant in _variants(field)
    ]
    print_table(rows)
    warn_of_operations(fields)
    return typer.echo(f"\n{next_step(operator, branch, found, fields)}")


@app.command()
def assign(
    branch: BranchName,
    pairs: Annotated[
        list[str], typer.Argument(metavar="FIELD=OPERATION...", help="Such as n_cases=sum.")
    ],
    data_dir: DataDir = None,
    as_json: AsJson = False,
) -> None:
    """Save an operation for some fields, and keep the other fields' operations."""
    chosen: dict[str, str] = {}
    for pair in pairs:
        name, _, operation = pair.rpartition("=")
        if not name:
            fail(f"{pair!r} is not FIELD=OPERATION; see `fedgrove field operations`.")
        name = name.rstrip() if operation.startswith(" ") else name  # As in "age = sum".
        operation = operation.strip().lower()
        if chosen.setdefault(name, operation) != operation:
            fail(f"{name!r} is given both {chosen[name]} and {operation}; choose one.")
    operator, found, saved = _open(data_dir, branch)
    _save(operator, found, branch, saved | chosen, f"Saved {few(list(chosen))}.", as_json)
    for each in operator.operations():
        if each.caveat and each.name in chosen.values():
            typer.echo(f"Note on {each.name}: {each.caveat}", err=True)


@app.command()
def accept(branch: BranchName, data_dir: DataDir = None, as_json: AsJson = False) -> None:
    """Save the suggested operation of each save_analytics field that has none yet."""
    operator, found, saved = _open(data_dir, branch)
    chosen = {
        field.name: field.suggested
        for field in operator.fields(found.id)
        if field.suggested and not field.operation and not field.partial
    }
    done = f"Saved {len(chosen):,} suggestions." if chosen else "There is no suggestion to save."
    _save(operator, found, branch, saved | chosen, done, as_json)


@app.command()
def unassign(
    branch: BranchName,
    names: Annotated[list[str], typer.Argument(metavar="FIELD...")],
    data_dir: DataDir = None,
    as_json: AsJson = False,
) -> None:
    """Remove the operations of fields that the leaves no longer send."""
    operator, found, saved = _open(data_dir, branch)
    if unknown := [name for name in names if name not in saved]:
        fail(f"{unknown[0]!r} has no operation to remove; see `fedgrove field list`.")
    kept = {name: saved[name] for name in saved.keys() - names}
    _save(operator, found, branch, kept, f"Removed {few(names)}.", as_json)


@app.command()
def operations(data_dir: DataDir = None, as_json: AsJson = False) -> None:
    """List the operations that a field can have."""
    offered = connect(data_dir).operations()
    lines = [f"{each.name}\n    {each.description} {each.caveat or ''}".strip() for each in offered]
    report(offered, as_json, "\n".join(lines))


@app.command()
def refusal(branch: BranchName, data_dir: DataDir = None, as_json: AsJson = False) -> None:
    """Show why the last refused round was refused, and what to do next."""

    operator, found = open_branch(data_dir, branch)
    entry = next(operator.audit(found.id, REFUSAL_AUDIT_TYPE), None)
    if as_json or entry is None:
        return report(entry, as_json, "No round of this branch has been refused.")
    details = entry.model_dump()
    typer.echo(f"Refused at {cell(entry.at)}, in run {details['run_number']}.")
    typer.echo("\n".join(map(cell, details["message"].splitlines())) + "\n")
    if details["run_number"] != found.run_number:
        return typer.echo("That run has been stopped since.")
    if str(next(operator.aggregations(found.id)).id) != details["aggregation_id"]:
        return typer.echo("Later rounds have closed since; see `fedgrove result list`.")
    if found.service.current == "per-field" and details["reason"] in _ABOUT_ASSIGNMENTS:
        return typer.echo(next_step(operator, branch, found, operator.fields(found.id)))
    return typer.echo(f"Next, once that is corrected: {resume(branch, found)}")


def _open(data_dir: Path | None, branch: str) -> tuple[Operator, Branch, dict[str, str]]:
    operator, found = open_branch(data_dir, branch)
    if found.service.current != "per-field":
        fail(f"Only a per-field branch has operations, and this is {found.service.current!r}.")
    return operator, found, found.service.field_primitives


def _save(
    operator: Operator,
    found: Branch,
    branch: str,
    assigned: Mapping[str, str],
    done: str,
    as_json: bool,
) -> None:
    found = operator.assign(found.id, assigned)
    fields = operator.fields(found.id)
    warn_of_operations(fields)
    if as_json:
        return print_json({"field_primitives": assigned})
    return typer.echo(f"{done}\n{next_step(operator, branch, found, fields)}")


def _variants(field: DiscoveredField) -> Sequence[DiscoveredField | FieldVariant]:
    return field.variants if field.variants else [field]


def _fault(field: DiscoveredField, lacking: list[str]) -> str | None:
    if not field.leaves:
        return "sent by no leaf"
    if field.partial:
        return f"not sent by {few(sorted(lacking), 4)}"
    return "the leaves differ" if field.variants else None
