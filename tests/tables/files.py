"""Small tables, and the ways to save them."""

import csv
import io
from collections import Counter

import openpyxl

from fedgrove.analytics.labels import label_counts

#: 40 patients, aged 30 to 69.
PATIENTS = [[number, 29 + number, "ab"[number % 2]] for number in range(1, 41)]
HEADER = ["id", "age", "ward"]
AGES = list(range(30, 70))


def text(rows, separator=",", **style):
    file = io.StringIO()
    csv.writer(file, delimiter=separator, lineterminator="\n", **style).writerows(rows)
    return file.getvalue()


def workbook(path, merged=(), **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
        for cells in merged:
            sheet.merge_cells(cells)
    book.save(path)
    return path


def counts(column):
    """Return a column's categories as `describe` names them, with the missing under None."""
    found, missing = label_counts(column.name, column)
    return dict(found + Counter({None: missing}))
