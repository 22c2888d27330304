"""How each sampled row stands out from the records by its blanks and its words."""

import re
from collections import defaultdict

import numpy as np

from fedgrove.tables.samples import Sample

#: A total that is out of date adds up to nothing, so the commonest labels count by themselves.
_WORD = re.compile(r"(((grand|sub)[ -]?)?totals?|sum|mean|median|average)( ?\(.*\))?:?", re.I)
#: So many rows at the top and at the bottom are always looked at.
_TOP, _BOTTOM = 3, 10
#: Of the rows that stand out in one way, only so many are looked at.
MOST_SUSPECTS = 50


class Shapes:
    """Its arrays have an entry for each of the sample's rows, or for each of its columns."""

    def __init__(self, sample: Sample) -> None:
        size = len(sample.rows)
        filled, numbers = sample.is_filled.sum(axis=0), sample.is_number.sum(axis=0)
        is_usually_filled = 2 * filled > size
        self.is_numeric = (2 * numbers > filled) & (numbers > 1)
        #: The first column that most rows fill, which has their identifiers if they have any.
        self.key = key = int(is_usually_filled.argmax())
        self.texts = sample.is_text.sum(axis=1)
        self.is_at_end = np.arange(size) < _TOP
        self.is_at_end[-_BOTTOM:] |= sample.has_end

        #: The row has at most one text, and lacks another that most rows have.
        self.is_bare = (~sample.is_filled & is_usually_filled & ~self.is_numeric).any(axis=1)
        self.is_bare &= self.texts < 2
        lacks_key = ~sample.is_filled[:, key]
        #: The row has words where nearly all others have a number or a code as their identifier.
        self.is_labelled = np.array([sample.is_label(row, key) for row in range(size)])
        self.is_labelled &= self.is_labelled.sum() <= (
            size / 2 if self.is_numeric[key] else size / 5
        )
        self.words = self._summary_words(sample, self.is_bare | self.is_labelled | lacks_key)
        self.is_labelled[list(self.words)] = True
        #: The row has a label or no identifier, and few other texts.
        self.is_apart = self.is_labelled | (lacks_key & (lacks_key.sum() <= size / 4 + 1))
        self.is_apart &= self.texts <= 2
        self.is_odd = self.is_apart | self.is_bare

    @property
    def suspects(self) -> set[int]:
        groups = (self.is_at_end, self.is_labelled, self.is_apart, self.is_bare)
        return {row for each in groups for row in np.flatnonzero(each)[:MOST_SUSPECTS].tolist()}

    def _summary_words(self, sample: Sample, stands_out: np.ndarray) -> dict[int, str]:
        """Return the rows that begin with a word such as "Total", unless it is a category."""
        by_word = defaultdict(list)
        for row, column in enumerate(sample.is_filled.argmax(axis=1).tolist()):
            if sample.is_text[row, column] and _WORD.fullmatch(text := sample.texts[column][row]):
                by_word[text].append(row)
        last = np.flatnonzero(sample.is_number.any(axis=1))[-1:].tolist() if sample.has_end else []
        return {
            row: text
            for text, rows in by_word.items()
            if stands_out[rows].all() or (rows == last and self.texts[rows[0]] <= 2)
            for row in rows
        }
