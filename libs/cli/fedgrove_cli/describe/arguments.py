"""Turns the command's options into the SDK's arguments, and back in an error's advice."""

import ast
import csv
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager

from fedgrove_cli.output import fail
lazy from fedgrove.errors import InvalidInput

SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " "}

_MOST_ROWS = 10**6
_ADVICE = re.compile(
    r"`(bins|catalog|categories|columns|date_format|decimal|encoding|keep_rows|labels|min_count"
    r"|missing|names|not_missing|separator|sheet|skip_rows)"
    r"""(?:=('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|\[[^`]*\]|\w+))?`"""
)


def listed(options: list[str] | None) -> list[str]:
    """Split at commas. A name that has one is put in double quotes."""
    rows = csv.reader((" ".join(each.split()) for each in options or []), skipinitialspace=True)
    return [name.strip() for row in rows for name in row if name.strip()]


def percentile(text: str) -> float:
    try:
        return float(text.removesuffix("%"))
    except ValueError:
        fail(f"The percentile {text!r} is not a number; write them as in 0.5,50,99.5.")


def row_numbers(options: list[str] | None) -> list[int]:
    numbers: list[int] = []
    for text in listed(options):
        match = re.fullmatch(r"([0-9]{1,12})(?: ?- ?([0-9]{1,12}))?", text)
        rows = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not 0 < len(rows) <= _MOST_ROWS:
            fail(f"{text!r} is not a row, or up to {_MOST_ROWS:,} rows; write them as in 2,42-44.")
        numbers += rows
    return numbers


@contextmanager
def as_options() -> Iterator[None]:
    """Where an error advises `skip_rows=[2, 3]`, say --skip-rows 2,3."""
    try:
        yield
    except InvalidInput as error:
        raise InvalidInput(_ADVICE.sub(_option, str(error))) from None


def _option(advice: re.Match[str]) -> str:
    name = advice[1].replace("_", "-")
    try:
        value = ast.literal_eval(advice[2] or "None")
    except ValueError, SyntaxError:  # It is a cell's text, and not advice.
        return advice[0]
    if value is None or value is False:
        return f"--{name}" if value is None else f"--no-{name}"
    text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
    return f"--{name} {shlex.quote(text)}" if text.isprintable() else f"--{name}"
