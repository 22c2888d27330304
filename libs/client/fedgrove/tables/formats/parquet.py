"""Reads a Parquet file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import polars as pl

from fedgrove.errors import InvalidInput
from fedgrove.tables.formats.typed import Typed
from fedgrove.tables.options import Options


class Parquet(Typed):
    def __init__(self, path: Path, file: IO[bytes], options: Options) -> None:
        self._path, self._file = path, file
        with self._reading():
            super().__init__(list(pl.read_parquet_schema(file)), options)

    def top(self, places: list[int], rows: int) -> pl.DataFrame:
        with self._reading():
            return pl.scan_parquet(self._file).head(rows).select(pl.nth(places)).collect()

    def frames(self, places: list[int]) -> Iterator[pl.DataFrame]:
        with self._reading():
            frame = pl.scan_parquet(self._file).select(pl.nth(places)).collect()
        yield frame

    @contextmanager
    def _reading(self) -> Iterator[None]:
        self._file.seek(0)
        try:
            yield
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            reason = str(error).partition("\n")[0]
            raise InvalidInput(f"{self._path} is not sound Parquet ({reason}).") from None
