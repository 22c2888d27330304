"""Measures JSON before it is parsed, since a parsed value can take 30 times its text's memory."""

import numpy as np

from fedgrove_backend.settings import Settings
from fedgrove_schema.problems import Invalid, TooLarge

_ALL_BUT_MARKS = bytes(set(range(256)) - set(b'"[]{},'))
_BRACES_AS_BRACKETS = bytes.maketrans(b"{}", b"[]")


def check_json(text: bytes | bytearray, settings: Settings) -> None:
    """Raise if the text has too many values, or nests them too deeply. It need not be valid."""
    # FastAPI also reads UTF-16, which looks like UTF-8 once its zero bytes are dropped.
    unescaped = text.replace(b"\0", b"").replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(unescaped.translate(_BRACES_AS_BRACKETS, _ALL_BUT_MARKS), np.uint8)
    quotes = marks == ord('"')
    structure = marks[~(quotes | np.logical_xor.accumulate(quotes))]
    opening, closing = structure == ord("["), structure == ord("]")
    if len(structure) - np.count_nonzero(closing) > settings.max_json_values:
        raise TooLarge(
            f"The JSON is over the limit of {settings.max_json_values} values; send fewer."
        )
    steps = (opening.view(np.int8) - closing.view(np.int8))[: 2 * settings.max_json_values]
    if steps.cumsum(dtype=np.int32).max(initial=0) > settings.max_json_depth:
        raise Invalid(
            f"The JSON is nested past the limit of {settings.max_json_depth} levels; flatten it.",
            "too_deep",
        )
