"""Says what a per-field branch still needs for a result, with commands that can be pasted."""

import shlex
from collections.abc import Sequence

from fedgrove_cli.output import few, warn
lazy from fedgrove import Operator
lazy from fedgrove_aggregation.bundles import columns_in, field_names
lazy from fedgrove_schema.names import visible
lazy from fedgrove_schema.operator_api import Branch, DiscoveredField

#: A command that is printed names at most this many fields, which is a screenful.
_MOST_ARGUMENTS = 60


def warn_of_operations(fields: list[DiscoveredField]) -> None:
    columns = columns_in(field.name for field in fields)
    bundled = {name for column in columns for name in field_names(column)}
    if wrong := [f for f in fields if f.name in bundled and f.operation not in (None, f.suggested)]:
        needs = few([f"{visible(field.name)}={field.suggested}" for field in wrong])
        warn(
            f"a save_analytics column's statistics are wrong or missing unless you assign {needs}."
        )


def next_step(operator: Operator, branch: str, found: Branch, fields: list[DiscoveredField]) -> str:
    unused = _unused(operator, found, fields)
    absent = [field for field in fields if field.name in unused and field.operation]
    sent = [field for field in fields if field.name not in unused]
    steps = []
    if partial := [field for field in sent if field.partial]:
        blank = [field for field in partial if not field.operation]
        assigned = [field for field in partial if field.operation]
        steps += [
            f"Only some leaves send {_names(partial)}.",
            "  Either have every leaf send the same"
            + (f", and run: {_assign(branch, blank)}" if blank else "."),
            "  Or have no leaf send that"
            + (f", and run: {_unassign(branch, assigned)}" if assigned else "."),
        ]
    if odd := [field for field in sent if field.variants]:
        steps.append(f"Have every leaf send {_names(odd)} in the same shape and type.")
    if absent and sent:
        steps.append(f"No leaf sent {_names(absent)}: {_unassign(branch, absent)}")
    blank = [field for field in sent if not field.operation and not field.partial]
    if any(field.suggested for field in blank):
        steps.append(f"Save the suggestions: fedgrove field accept {shlex.quote(branch)}")
    if own := [field for field in blank if not field.suggested]:
        steps.append(f"Decide on {_names(own)}: {_assign(branch, own)}")
    return "\n".join([*steps, f"{'Then' if steps else 'Next'}: {resume(branch, found)}"])


def _unused(operator: Operator, found: Branch, fields: list[DiscoveredField]) -> set[str]:
    """Return the fields that no leaf sent, or only leaves that have sat out the latest round."""
    unused = {field.name for field in fields if not field.leaves}
    if any(field.partial for field in fields):
        last = next(operator.aggregations(found.id), None)
        leaves = [leaf for leaf in operator.leaves(found.id) if not leaf.revoked]
        if last and len(leaves) > found.service.files_per_aggregation:
            active = {*last.leaves, *(leaf.id for leaf in leaves if leaf.uploaded)}
            unused |= {f.name for f in fields if f.partial and active.isdisjoint(f.leaves)}
    return unused


def _names(fields: Sequence[DiscoveredField]) -> str:
    return few([visible(field.name) for field in fields])


def _assign(branch: str, fields: Sequence[DiscoveredField]) -> str:
    pairs = [f"{field.name}={field.suggested or 'OPERATION'}" for field in fields]
    return _command("assign", branch, pairs, "FIELD=OPERATION...")


def _unassign(branch: str, fields: Sequence[DiscoveredField]) -> str:
    return _command("unassign", branch, [field.name for field in fields], "FIELD...")


def _command(verb: str, branch: str, arguments: list[str], placeholder: str) -> str:
    """Return a command that can be pasted."""
    arguments = [branch, *([placeholder] if arguments[_MOST_ARGUMENTS:] else arguments)]
    no_options = ["--"] if any(each.startswith("-") for each in arguments) else []
    return shlex.join(["fedgrove", "field", verb, *no_options, *arguments])


def resume(branch: str, found: Branch) -> str:
    if found.run_status == "start":
        return "have the leaves upload."
    return f"fedgrove run start {shlex.quote(branch)}"
