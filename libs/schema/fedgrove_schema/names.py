"""Writes names so that two which differ also look different."""

import re
import unicodedata

SPACE_MARK = "\N{OPEN BOX}"
_UNSEEN_SPACES = re.compile(r"^ +| +$| {2,}")
#: The characters that `str.isprintable` accepts and that leave no mark, and the mark for a space.
_UNSEEN = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    f"\U00016fe4\U0001d159\U000e0100-\U000e01ef{SPACE_MARK}]"
)


def visible(name: str) -> str:
    """Mark the spaces that a reader would miss, and escape the characters that leave no mark."""
    if not (name.isprintable() and unicodedata.is_normalized("NFC", name)):
        # An accent that follows its letter looks just like the accented letter.
        name = _escaped(name)
    name = _UNSEEN.sub(lambda found: _escaped(found[0]), name)
    return _UNSEEN_SPACES.sub(lambda found: SPACE_MARK * len(found[0]), name)


def quoted(name: str) -> str:
    quote = repr(name)[0]
    return quote + visible(repr(name)[1:-1]) + quote


def _escaped(text: str) -> str:
    return text.encode("unicode_escape").decode()
