"""Decides whether text that is not Unicode can safely be read as Windows-1252."""

import codecs
from collections.abc import Iterable
from itertools import islice

lazy import chardet

from fedgrove.errors import InvalidInput
from fedgrove.tables.records import Row

_WESTERN = "cp1252"
#: Windows-1252 leaves five bytes unused. With this table they become control characters, so that
#: any text can be turned back into its bytes.
_CHARACTERS = "".join(bytes([n]).decode(_WESTERN, "ignore") or chr(n) for n in range(256))
_BYTES = codecs.charmap_build(_CHARACTERS)

_CANDIDATES = [_WESTERN, "mac-roman", "cp850", "cp1250", "cp1251", "cp1253", "cp1254", "cp1255"]
_CANDIDATES += ["cp1256", "cp1257", "gb18030", "cp932", "cp949", "big5", "utf-8"]
#: With a smaller lead over the next reading, the detector takes Turkish and Latvian place names
#: for Western ones.
_LEAD = 1.5
_MOST_NAMES = 1000


class NotUtf8(Exception):
    """The file names no encoding, and is not UTF-8."""


def as_western(latin: str) -> str:
    """Return the text, which was read as Latin-1, as Windows-1252 has it."""
    return codecs.charmap_decode(latin.encode("latin-1"), "strict", _CHARACTERS)[0]


def confirm_western(used: Iterable[str], header: Row) -> None:
    """Raise unless the text that is `used` is clearly Windows-1252. The header is more evidence."""
    if not (names := sorted(islice((each for each in used if not each.isascii()), _MOST_NAMES))):
        return
    context = [cell for cell in header if isinstance(cell, str) and not cell.isascii()]
    raw = [_bytes(name) for name in names]
    guesses = chardet.detect_all(
        b"\n".join([*raw, *map(_bytes, context)]),
        ignore_threshold=True,
        include_encodings=_CANDIDATES,
    )
    readings: dict[tuple[str, ...], tuple[str, float]] = {}
    for guess in guesses:
        encoding = (guess["encoding"] or _WESTERN).lower().replace("windows-", "cp")
        reading = tuple(each.decode(encoding, "replace") for each in raw)
        readings.setdefault(reading, (encoding, guess["confidence"]))
    _, own = readings.get(tuple(names), (_WESTERN, -1.0))
    others = {text: guess for text, guess in readings.items() if text != tuple(names)}
    # The detector makes nothing of single letters, such as the Russian ones for male and female.
    if not others and any(each.isalpha() and len(each) == 1 for each in names):
        others = {tuple(each.decode("cp1251", "replace") for each in raw): ("cp1251", 1.0)}
        readings |= others
    if own >= _LEAD * max((confidence for _, confidence in others.values()), default=0):
        return
    likeliest = next(iter(others))
    at = next(i for i, name in enumerate(names) if name != likeliest[i])
    shown = {text[at]: guess[0] for text, guess in reversed(readings.items())}
    choices = dict(islice(((text[at], shown[text[at]]) for text in readings), 3))
    choices |= {names[at]: _WESTERN}
    listed = ", or ".join(f"{text[:40]!r} with `encoding={e!r}`" for text, e in choices.items())
    raise InvalidInput(
        f"The file is not UTF-8, and does not say how it is encoded. It could hold {listed}; give "
        "the encoding, or save the file as UTF-8."
    )


def _bytes(text: str) -> bytes:
    return codecs.charmap_encode(text, "replace", _BYTES)[0]
