"""Writes the reference pages that the code can tell: `make docs`."""

import dataclasses
import inspect
import re
from pathlib import Path
from typing import get_args

import numpy as np
import typer

import fedgrove
from fedgrove_aggregation.operations.catalog import OPERATIONS
from fedgrove_aggregation.refusals.messages import REMEDIES
from fedgrove_backend.settings import Settings
from fedgrove_cli.main import app
from fedgrove_schema.services import Service

FOLDER = Path(__file__).with_name("reference")
_NOTICE = "<!-- Written by docs/generate.py. Change the code, and run `make docs`. -->"


def table(headers, rows):
    cells = [[" ".join(str(cell).replace("|", "\\|").split()) for cell in row] for row in rows]
    return "\n".join(f"| {' | '.join(row)} |" for row in [headers, ["---"] * len(headers), *cells])


def default_of(field):
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    return "" if value is None else f"`{value}`"


def description_of(field):
    """An optional setting's description is on the type inside its union."""
    inner = (note for kind in get_args(field.annotation) for note in get_args(kind)[1:])
    notes = (getattr(each, "description", None) for each in (field, *inner))
    return next(filter(None, notes), "")


def settings():
    yield "# Settings"
    yield "## The services\n\nEach reads these variables. `fedgrove up` sets the required ones."
    rows = [
        [f"`FEDGROVE_{name.upper()}`", default_of(field), field.description]
        for name, field in Settings.model_fields.items()
    ]
    yield table(["variable", "default", "meaning"], rows)
    yield "## A branch\n\nIts `service` is one flat object, in which `current` names the service."
    services = get_args(get_args(Service)[0])
    names = {each: get_args(each.model_fields["current"].annotation)[0] for each in services}
    yield table(["`current`", "meaning"], [[f"`{names[each]}`", each.__doc__] for each in services])
    takers = {}
    for service in services:
        for name, field in service.model_fields.items():
            key = (f"`{name}`", default_of(field), description_of(field))
            takers.setdefault(key, []).append(f"`{names[service]}`")
    rows = [
        [name, "all" if len(found) == len(services) else ", ".join(found), default, meaning]
        for (name, default, meaning), found in takers.items()
        if name != "`current`"
    ]
    yield table(["setting", "services", "default", "meaning"], rows)


def operations():
    yield "# Operations"
    yield "A field of a [`per-field` branch](../analytics.md) is assigned one of these."
    kinds = {"b": "bool", "i": "integer", "f": "float", "c": "complex", "U": "string"}
    rows = [
        [
            f"`{each.name}`",
            each.description,
            ", ".join(name for kind, name in kinds.items() if kind in each.kinds),
            ", ".join(each.result_dtype(np.dtype(name)).name for name in ("int32", "float32")),
            each.caveat or "",
        ]
        for each in OPERATIONS.values()
    ]
    yield table(["operation", "result", "takes", "from int32, float32", "note"], rows)
    yield (
        "In an analytics archive a weighting of 0 means none. In a learning archive, such as "
        "`exchange` sends, it leaves that site out of a `weighted_mean`."
    )


def refusals():
    yield "# Refusals"
    yield (
        "A round whose uploads cannot be combined is refused, and the run is paused. Leaves are "
        "told the reason and the fields; the audit log also names the leaves. The reason is the "
        "first of these that applies. After the remedy, start the run again, and upload again."
    )
    causes = {
        "label_mismatch": "The uploads' labels differ. Only this reason does not pause the run.",
        "unassigned_field": "A field has no operation.",
        "field_missing": "Only some leaves sent a field.",
        "field_absent": "No leaf sent an assigned field.",
        "shape_mismatch": "Leaves differ in a field's shape.",
        "dtype_mismatch": "Leaves differ in a field's type.",
        "must_match": "The values differ. Only this reason's audit entry quotes them.",
        "zero_weighting": "A weighted result lacks a leaf's weighting, or they total 0.",
        "too_few_sites": "Fewer sites would count in the result than its floor allows.",
        "unsupported_operation": "The operation does not fit the type or shape.",
        "overflow": "An integer sum needs more than 64 bits.",
        "non_finite": "The result would be infinite or undefined.",
    }
    rows = [[f"`{name}`", causes[name], remedy] for name, remedy in REMEDIES.items()]
    yield table(["reason", "cause", "remedy"], rows)


def cli():
    yield "# Command line"
    yield (
        "Commands find the stack that runs on this machine. For another server, set `FEDGROVE_URL` "
        "and `FEDGROVE_API_KEY`. `fedgrove --install-completion` sets up the shell's completion."
    )
    yield from _commands(typer.main.get_command(app), "fedgrove")


def _commands(group, path):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from _commands(command, f"{path} {name}")
            continue
        context = typer.Context(command)
        usage = " ".join([path, name, *command.collect_usage_pieces(context)])
        yield f"## {path} {name}\n\n`{usage}`\n\n{inspect.cleandoc(command.help)}"
        records = filter(None, (each.get_help_record(context) for each in command.params))
        rows = [
            [f"`{flags}`", text]
            for flags, text in records
            if text and flags.split()[0] not in _USUAL
        ]
        if rows:
            yield table(["option", "meaning"], rows)


_USUAL = ("--data-dir", "BRANCH")


def sdk():
    yield "# Python SDK\n\nAll of these are imported from `fedgrove`."
    public = {name: getattr(fedgrove, name) for name in fedgrove.__all__}
    raised = {n: x for n, x in public.items() if inspect.isclass(x) and issubclass(x, Exception)}
    for name, thing in public.items():
        if name not in raised:
            yield f"## {name}\n\n{_signed(name, thing)}"
            yield from _members(name, thing) if inspect.isclass(thing) else ()
    yield "## Errors and warnings"
    rows = [
        [f"`{name}`", ", ".join(f"`{base.__name__}`" for base in kind.__bases__), kind.__doc__]
        for name, kind in raised.items()
    ]
    yield table(["name", "is a", "meaning"], rows)


def _members(owner, kind):
    for name, member in vars(kind).items():
        if name.startswith("_"):
            continue
        if isinstance(member, property):
            yield f"### {owner}.{name}\n\nA property. {inspect.getdoc(member) or ''}".strip()
        elif inspect.isroutine(member):
            yield f"### {owner}.{name}\n\n{_signed(name, getattr(kind, name))}"


def _signed(name, thing):
    """Return a signature, without its types, and the docstring."""
    given = [each for each in inspect.signature(thing).parameters.values() if each.name != "self"]
    bare = inspect.Signature([each.replace(annotation=each.empty) for each in given])
    text = inspect.getdoc(thing) or ""
    if dataclasses.is_dataclass(thing):
        notes = re.findall(r"#: (.*)\n +(\w+):", inspect.getsource(thing))
        text = "\n".join(f"- `{field}`: {note}" for note, field in notes)
    text = re.sub(r"^(Args|Raises):\n", r"\1:\n\n", text, flags=re.MULTILINE)
    return f"`{name}{bare}`\n\n{text}".strip()


def pages():
    return {
        FOLDER / f"{page.__name__}.md": "\n\n".join([_NOTICE, *page()]) + "\n"
        for page in (settings, operations, refusals, cli, sdk)
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
