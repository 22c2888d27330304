"""Reads a site's table from a file, as people really save one. It needs the `tables` extra."""

from importlib.util import find_spec

from fedgrove.errors import MissingExtra

for _library in ("chardet", "openpyxl", "polars", "pyreadstat", "python_calamine"):
    if not find_spec(_library):
        raise MissingExtra(
            f"Reading a table needs {_library}: pip install 'fedgrove[tables]'.", name=_library
        )

from fedgrove.tables.reading import read_table  # noqa: E402

__all__ = ["read_table"]
