"""Reads Stata, SPSS and SAS files. Their declared missing values become nulls."""

import mmap
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import polars as pl
import pyreadstat

from fedgrove.errors import InvalidInput
from fedgrove.tables.encodings import NotUtf8, as_western
from fedgrove.tables.formats.calendars import as_displayed
from fedgrove.tables.formats.typed import Typed
from fedgrove.tables.options import Options
from fedgrove.tables.sources import Hint, Traits

_READERS: dict[str, Callable[..., Any]] = {
    "Stata": pyreadstat.read_dta,
    "SPSS": pyreadstat.read_sav,
    "SPSS portable": pyreadstat.read_por,
    "SAS": pyreadstat.read_sas7bdat,
    "SAS transport": pyreadstat.read_xport,
}
_DTYPES = {"string": pl.String, "float": pl.Float32, "double": pl.Float64}
#: The library makes a Python object of every cell that it reads at a time.
_CELLS_AT_A_TIME = 2**22


class Statistical(Typed):
    def __init__(
        self, path: Path, file: IO[bytes], kind: str, options: Options, western: bool
    ) -> None:
        self._path, self._file, self._kind = path, file, kind
        self._encoding = options.encoding and options.encoding.replace("_", "-")
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            is_old_stata = kind == "Stata" and not re.match(rb".{28}1(1[89]|2\d)", content[:31])
            if kind == "SAS transport":
                _require_one_whole_table(path, content)
        # These name no encoding. As UTF-8, the library would drop a last letter that is not valid.
        self._is_unnamed = not options.encoding and (is_old_stata or kind == "SAS transport")
        if self._is_unnamed:
            self._encoding, self.is_assumed_western = "iso-8859-1", western
        _, self._about = self._read(metadataonly=True)
        self._labels = self._all_labels(options) if options.labels else {}
        if self._is_unnamed and kind == "Stata":
            self._labels = {
                name: {code: self._decoded(text) for code, text in labels.items()}
                for name, labels in self._labels.items()
            }
        super().__init__(self._about.column_names, options)

    def traits(self, place: int) -> Traits:
        labels = self._labels.get(str(self.header[place]), {})
        return Traits(is_typed=True, labels=labels)

    def top(self, places: list[int], rows: int) -> pl.DataFrame:
        return self._rows(places, 0, rows)

    def frames(self, wanted: Mapping[int, Hint]) -> Iterator[pl.DataFrame]:
        start, size = 0, _CELLS_AT_A_TIME // len(wanted)
        while True:
            yield (frame := self._rows(list(wanted), start, size))
            start += frame.height
            if frame.height < size or start == self._about.number_rows:
                return

    def _rows(self, places: list[int], start: int, size: int) -> pl.DataFrame:
        names = [str(self.header[place]) for place in places]
        cells, _ = self._read(
            usecols=names, row_offset=start, row_limit=size, disable_datetime_conversion=True
        )
        types, forms = self._about.readstat_variable_types, self._about.original_variable_types
        program = self._kind.split()[0]
        for name in (each for each in names if self._is_unnamed and types[each] == "string"):
            cells[name] = [text and self._decoded(text) for text in cells[name]]
        columns = (
            pl.Series(name, cells[name], _DTYPES.get(types[name], pl.Int64)) for name in names
        )
        return pl.DataFrame([as_displayed(c, program, forms[c.name] or "") for c in columns])

    def _read(self, **arguments: Any) -> tuple[Any, Any]:
        if self._encoding and self._kind != "SPSS portable":
            arguments["encoding"] = self._encoding
        self._file.seek(0)
        try:
            found: tuple[Any, Any] = _READERS[self._kind](
                self._file, output_format="dict", **arguments
            )
        except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
            is_text = isinstance(error, UnicodeError) or "encoding" in str(error)
            remedy = "; give its text's encoding, as in `encoding='cp1252'`" if is_text else ""
            raise InvalidInput(
                f"{self._path} cannot be read as a {self._kind} file ({error}){remedy}."
            ) from None
        return found

    def _decoded(self, text: str) -> str:
        """Return what the bytes that were read as Latin-1 stand for."""
        try:
            return as_western(text) if self.is_assumed_western else text.encode("latin-1").decode()
        except UnicodeError:
            raise NotUtf8 from None

    def _all_labels(self, options: Options) -> dict[str, dict[Any, str]]:
        if not self._kind.startswith("SAS"):
            return dict(self._about.variable_value_labels)
        beside = (self._path.with_suffix(".sas7bcat"), self._path.with_name("formats.sas7bcat"))
        catalog = options.catalog or next(filter(Path.is_file, beside), None)
        if catalog is None:
            return {}
        try:
            with catalog.open("rb") as file:
                _, about = pyreadstat.read_sas7bcat(file, output_format="dict")
        except (pyreadstat.ReadstatError, UnicodeError) as error:
            raise InvalidInput(
                f"{catalog} cannot be read as a SAS catalog ({error}); to count codes in place of "
                "labels, give `labels=False`."
            ) from None
        formats = {_format_name(name): each for name, each in about.value_labels.items()}
        used = self._about.variable_to_label.items()
        return {column: formats.get(_format_name(name), {}) for column, name in used}


def _format_name(name: str) -> str:
    """Drop the width, as in SEXF6."""
    return name.upper().rstrip(".0123456789")


def _require_one_whole_table(path: Path, content: mmap.mmap) -> None:
    """The format has no count of records, so the library reads whatever bytes there are."""
    if len(content) % 80:
        raise InvalidInput(f"{path} is cut short, as it does not end with a whole 80-byte line.")
    member = b"HEADER RECORD*******MEMB"
    if content.find(member, 0) != content.rfind(member, 0):
        raise InvalidInput(f"{path} holds several tables; export the one you want by itself.")
