"""Reads a Parquet file."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import polars as pl

from fedgrove.errors import InvalidInput
from fedgrove.tables.formats.typed import Typed
from fedgrove.tables.options import Options
from fedgrove.tables.sources import Hint


class Parquet(Typed):
    def __init__(self, path: Path, file: IO[bytes], options: Options) -> None:
        self._path, self._file = path, file
        with self._reading():
            super().__init__(list(pl.read_parquet_schema(file)), options)

    def top(self, places: list[int], rows: int) -> pl.DataFrame:
        with self._reading():
            return pl.scan_parquet(self._file).head(rows).select(pl.nth(places)).collect()

    def frames(self, wanted: Mapping[int, Hint]) -> Iterator[pl.DataFrame]:
        counted = [place for place, hint in wanted.items() if hint.dtype == pl.Categorical]
        as_counted = (pl.selectors.by_index(counted) & pl.selectors.string()).cast(pl.Categorical)
        with self._reading():
            table = pl.scan_parquet(self._file).with_columns(as_counted)
            frame = table.select(pl.nth(list(wanted))).collect()
        yield frame

    @contextmanager
    def _reading(self) -> Iterator[None]:
        self._file.seek(0)
        try:
            yield
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            reason = str(error).partition("\n")[0]
            raise InvalidInput(f"{self._path} is not sound Parquet ({reason}).") from None
