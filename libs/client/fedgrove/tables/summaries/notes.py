"""Finds the rows whose words alone show that they are not records."""

import numpy as np

from fedgrove.tables.samples import Sample
from fedgrove.tables.summaries.shapes import Shapes

#: With more labels than this among its numbers, a column is simply one of mixed identifiers.
_MOST_LABELS = 10


def explain(row: int, sample: Sample, shapes: Shapes) -> str | None:
    if row in shapes.words:
        return f"a summary ({shapes.words[row]!r})"
    if not sample.is_text[row, shapes.key] or len(sample.names) < 2:
        return None
    is_alone = sample.is_filled[row].sum() == 1
    if shapes.is_labelled[row]:
        is_rare = shapes.is_at_end[row] and shapes.is_labelled.sum() <= _MOST_LABELS
        is_note = is_alone or (is_rare and (shapes.is_bare[row] or not sample.is_number[row].any()))
    else:
        is_note = is_alone and shapes.is_at_end[row] and _is_footnote(row, sample, shapes.key)
    return f"a note or a summary ({sample.texts[shapes.key][row][:40]!r})" if is_note else None


def _is_footnote(row: int, sample: Sample, key: int) -> bool:
    """Return whether a lone text is a sentence among names, or stands below an empty row."""
    full = np.flatnonzero(sample.is_filled.sum(axis=1) > 1).tolist()
    if not full or full[0] < row < full[-1] or not sample.is_label(row, key):
        return False
    text, names = sample.texts[key][row], [sample.texts[key][each] or "" for each in full]
    has_more_words = len(text.split()) > max(len(name.split()) for name in names)
    if has_more_words and (":" in text or len(text) > 1.5 * max(map(len, names))):
        return True
    has_empty_row_above = sample.rows[row] - sample.rows[full[-1]] > row - full[-1] > 0
    return has_empty_row_above and sample.rows[1] - sample.rows[0] == 1
