"""Reads numbers as people write them, with a decimal point or comma and groups of digits."""

from decimal import Decimal

import polars as pl

MARKS = {"point": ".", "comma": ","}

_SPACES = " \u00a0\u202f'\u2019"


def _grammar(mark: str, groupers: str) -> str:
    grouped = "|".join(f"(?:[{each}][0-9]{{3}})+" for each in groupers)
    whole = f"(?:[1-9][0-9]{{0,2}}(?:{grouped})|[0-9]+)"
    return f"^[+\u2212-]?(?:{whole}(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][+\u2212-]?[0-9]+)?$"


_GROUPERS = {"point": f",{_SPACES}", "comma": f".{_SPACES}"}
_GRAMMARS = {name: _grammar(mark, _GROUPERS[name]) for name, mark in MARKS.items()}


def fit(texts: pl.Series, mark: str) -> pl.Series:
    """Return which texts are numbers, if the decimal mark is a "point" or a "comma"."""
    return texts.str.contains(_GRAMMARS[mark])


def parse(texts: pl.Series, mark: str) -> pl.Series:
    """Return integers if all the numbers are such, or else floats. Other texts become nulls."""
    changes = dict.fromkeys(_GROUPERS[mark], "") | {MARKS[mark]: ".", "\u2212": "-"}
    bare = texts.set(~fit(texts, mark), None).str.replace_many(changes)
    whole = bare.cast(pl.Int64, strict=False)
    return whole if whole.null_count() == bare.null_count() else bare.cast(pl.Float64)


def parse_bare(texts: pl.Series, mark: str) -> pl.Series:
    """Return, quickly, the floats of those texts that have no spaces and no groups of digits."""
    if mark == "comma":
        if (has_point := texts.str.contains(".", literal=True)).any():
            texts = texts.set(has_point, None)
        texts = texts.str.replace(",", ".", literal=True)
    return texts.cast(pl.Float64, strict=False)


def in_either(texts: pl.Series, likelier: str) -> pl.Series:
    other = "comma" if likelier == "point" else "point"
    return parse(texts, likelier).cast(pl.Float64).fill_null(parse(texts, other))


def decimal_places(number: float) -> int:
    return max(-int(Decimal(f"{number:.12g}").as_tuple().exponent), 0)
