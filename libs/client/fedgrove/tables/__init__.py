"""Reads a site's table from a file, as people really save one. It needs the `tables` extra."""

from fedgrove.extras import require

require(
    "Reading a table", "tables", "polars", "chardet", "openpyxl", "pyreadstat", "python_calamine"
)

from fedgrove.tables.reading import read_table  # noqa: E402

__all__ = ["read_table"]
