"""Finds the rows whose words alone show that they are not records."""

import numpy as np
import polars as pl

from fedgrove.tables.samples import Sample
from fedgrove.tables.summaries import statistics
from fedgrove.tables.summaries.shapes import Shapes

#: With more labels than this among its numbers, a column is simply one of mixed identifiers.
_MOST_LABELS = 10


def explain(row: int, sample: Sample, shapes: Shapes) -> str | None:
    if row in shapes.labels:
        return f"a summary ({shapes.labels[row]!r})"
    if row == 0 and _has_units(sample, shapes):
        return "a second header"
    if not sample.is_text[row, shapes.key] or len(sample.names) < 2:
        return None
    is_alone = sample.is_filled[row].sum() == 1
    if shapes.is_labelled[row]:
        is_rare = shapes.is_at_end[row] and shapes.is_labelled.sum() <= _MOST_LABELS
        is_note = is_alone or (is_rare and _is_unlike_records(row, sample, shapes))
    else:
        is_note = is_alone and shapes.is_at_end[row] and _is_footnote(row, sample, shapes.key)
    return f"a note or a summary ({sample.texts[shapes.key][row][:40]!r})" if is_note else None


def _has_units(sample: Sample, shapes: Shapes) -> bool:
    """Return whether the first row has no number, and shares no text with any other."""
    columns = np.flatnonzero(sample.is_filled[0]).tolist()
    is_alone = all(sample.texts[each].count(sample.texts[each][0]) == 1 for each in columns)
    has_words = (sample.is_text[0] & shapes.is_numeric).any()
    return bool(len(columns) > 1 and is_alone and has_words and not sample.is_number[0].any())


def _is_unlike_records(row: int, sample: Sample, shapes: Shapes) -> bool:
    """Return whether a row has no number or, if it is bare, one that no record could have."""
    columns = np.flatnonzero(sample.is_number[row] & shapes.is_numeric).tolist()
    for column in columns if shapes.is_bare[row] else ():
        number = sample.numbers[row, column]
        others = pl.Series(sample.numbers[~shapes.is_labelled, column], nan_to_null=True)
        if (others < number / 2).all() or statistics.is_finer(number, others):
            return True
    return not sample.is_number[row].any()


def _is_footnote(row: int, sample: Sample, key: int) -> bool:
    """Return whether a lone text is a sentence among names, or stands below an empty row."""
    full = np.flatnonzero(sample.is_filled.sum(axis=1) > 1).tolist()
    if len(full) < 3 or full[0] < row < full[-1] or not sample.is_label(row, key):
        return False
    text, names = sample.texts[key][row], [sample.texts[key][each] or "" for each in full]
    has_more_words = len(text.split()) > max(len(name.split()) for name in names)
    if has_more_words and (":" in text or len(text) > 1.5 * max(map(len, names))):
        return True
    has_empty_row_above = sample.rows[row] - sample.rows[full[-1]] > row - full[-1] > 0
    return has_empty_row_above and sample.rows[1] - sample.rows[0] == 1
