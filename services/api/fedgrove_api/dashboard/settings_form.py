"""Derives the settings form from the services' schema, so a new service needs no template."""

from functools import cache
from typing import Any, NamedTuple

from fedgrove_schema.services import SERVICE, Pacing

_LABELS = {
    "files_per_aggregation": "Uploads per round",
    "input_expiry_time_s": "Keep uploads for",
    "results_expiry_time_s": "Keep results for",
    "round_deadline_s": "Deadline",
    "min_files": "Fewest uploads at the deadline",
}
#: The form's initial values for settings that the API requires.
_OFFERED = {
    "input_expiry_time_s": 86400,
    "results_expiry_time_s": 7 * 86400,
}


class Setting(NamedTuple):
    name: str
    label: str
    description: str
    #: A JSON type, or `choice` for a setting whose options have settings of their own.
    kind: str
    required: bool
    default: object
    options: dict[str, Option]
    #: For a choice, the key that names the option.
    chosen_by: str = ""


class Option(NamedTuple):
    description: str
    #: The settings that can be changed during a pause.
    pacing: dict[str, Setting]
    own: list[Setting]


@cache
def services() -> dict[str, Option]:
    schema = SERVICE.json_schema()
    return _options(schema, schema["$defs"])


def pacing() -> list[Setting]:
    every = {name: each for option in services().values() for name, each in option.pacing.items()}
    return list(every.values())


def _options(union: Any, definitions: Any) -> dict[str, Option]:
    names = {ref: name for name, ref in union["discriminator"]["mapping"].items()}
    options = {}
    for reference in (each["$ref"] for each in union["oneOf"]):
        model = definitions[reference.rpartition("/")[2]]
        settings = [
            _setting(name, schema, name in model["required"], definitions)
            for name, schema in model["properties"].items()
            if "const" not in schema
            and schema.get("description") != "Ignored."
            and name != "every_leaf"  # A blank quorum stands for it.
        ]
        options[names[reference]] = Option(
            model.get("description", ""),
            {each.name: each for each in settings if each.name in Pacing.model_fields},
            [each for each in settings if each.name not in Pacing.model_fields],
        )
    return options


def _setting(name: str, schema: Any, required: bool, definitions: Any) -> Setting:
    schema = schema.get("anyOf", [{}])[0] | schema
    choice = schema.get("discriminator")
    return Setting(
        name,
        _LABELS.get(name, name.replace("_", " ").capitalize()),
        schema.get("description", ""),
        "choice" if choice else schema["type"],
        required,
        schema.get("default", _OFFERED.get(name)),
        _options(schema, definitions) if choice else {},
        choice["propertyName"] if choice else "",
    )
