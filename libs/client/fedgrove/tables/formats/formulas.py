"""Finds the formulas that a program wrote into a workbook without calculating them.

Such a cell holds nothing or a 0 until a spreadsheet program opens the file and saves it.
"""

import re
import warnings
from functools import partial
from typing import IO
from zipfile import ZipFile, is_zipfile

lazy import openpyxl

_WITHOUT_RESULT = rb"<(\w+:)?v ?/>|<(\w+:)?v></|</(\w+:)?c>"
_PLACEHOLDER = rb"<(\w+:)?v>0</"
_PIECE_BYTES, _OVERLAP_BYTES = 2**22, 64


def uncalculated(file: IO[bytes], sheet: str) -> dict[int, list[int]]:
    """Return the places of a sheet's uncalculated formulas, by row number."""
    if not is_zipfile(file):
        return {}
    with ZipFile(file) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            return {}
        is_stale = bool(re.search(rb'fullCalcOnLoad="(1|true)"', archive.read("xl/workbook.xml")))
        # The library that tells formulas from values is slow, so it is asked only if there are any.
        if not _may_have_any(archive, is_stale):
            return {}
    found: dict[int, list[int]] = {}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # Its warnings are about styles.
        typed, saved = (
            openpyxl.load_workbook(file, read_only=True, data_only=each)[sheet]
            for each in (False, True)
        )
        typed.reset_dimensions()  # Some programs record too few rows.
        saved.reset_dimensions()
        for number, rows in enumerate(zip(typed.iter_rows(), saved.iter_rows(), strict=True), 1):
            for place, (entry, result) in enumerate(zip(*rows, strict=True)):
                has_none = result.value is None or (is_stale and result.value == 0)
                if entry.data_type == "f" and result.data_type == "n" and has_none:
                    found.setdefault(number, []).append(place)
    return found


def _may_have_any(archive: ZipFile, is_stale: bool) -> bool:
    after = _WITHOUT_RESULT + (b"|" + _PLACEHOLDER if is_stale else b"")
    pattern = re.compile(rb"f>(?:%s)" % after)
    for name in archive.namelist():
        if name.startswith("xl/worksheets/") and name.endswith(".xml"):
            with archive.open(name) as part:
                before = b""
                for piece in iter(partial(part.read, _PIECE_BYTES), b""):
                    if pattern.search(before + piece):
                        return True
                    before = piece[-_OVERLAP_BYTES:]
    return False
