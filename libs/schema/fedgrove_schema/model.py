"""The base of every message, and the value types that several of them use."""

import json
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, JsonValue, StringConstraints

MAX_LABEL = 200


class Model(BaseModel):
    """An immutable value. Unknown keys are ignored, so that a server can add to its replies."""

    # Validators are built on first use, which keeps `import fedgrove` quick.
    model_config = ConfigDict(frozen=True, defer_build=True, serialize_by_alias=True)


class Request(Model):
    """A value that a person wrote: an unknown key is a misspelling, and is refused."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


def _printable(text: str) -> str:
    if not text.isprintable():
        raise ValueError("must not contain control characters")
    return text


def _strict_json(value: dict[str, JsonValue]) -> dict[str, JsonValue]:
    try:
        json.dumps(value, allow_nan=False, ensure_ascii=False).encode()
    except ValueError:
        raise ValueError("must not contain NaN, infinity or half a surrogate pair") from None
    return value


Name = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1, max_length=200),
    AfterValidator(_printable),
]
Label = Annotated[str, StringConstraints(max_length=MAX_LABEL), AfterValidator(_printable)]
JsonObject = Annotated[dict[str, JsonValue], AfterValidator(_strict_json)]
Number = Annotated[float, Field(strict=True)]


def explain(errors: Iterable[Mapping[str, Any]], most: int = 10) -> str:
    """Put pydantic's errors in one line that names each faulty key and quotes no input."""
    faults = []
    for error in list(errors)[:most]:
        path = [str(part) for part in error["loc"] if part != "body"]
        what = str(error["msg"]).removeprefix("Value error, ")
        if error["type"] == "extra_forbidden":
            what = "Not known here, so check its spelling or leave it out"
        elif error["type"] in ("union_tag_not_found", "union_tag_invalid"):
            path.append(error["ctx"]["discriminator"].strip("'"))
            choices = error["ctx"].get("expected_tags")
            what = f"Input should be one of {choices}" if choices else "Field required"
        where = ".".join(path)
        faults.append(f"{where}: {what}" if where else what)
    return "; ".join(faults)
