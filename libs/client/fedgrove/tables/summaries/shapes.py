"""How each sampled row stands out from the records by its blanks and its words."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable

import numpy as np

from fedgrove.tables.samples import Sample
from fedgrove_schema.layout import Array

#: A total that is out of date adds up to nothing, so the commonest labels count by themselves.
_LABELS = re.compile(r"(((grand|sub)[ -]?)?totals?|sum|mean|median|average)( ?\(.*\))?:?", re.I)
#: These, in any cell, count only together with the arithmetic.
_WORDS = re.compile(
    r"\b((sub)?totals?|sum|mean|median|average|count|n|min|max|all|overall)\b", re.I
)
_DATE = re.compile(r"\d{1,4}[-./]\w{1,3}[-./]\d{2}")
#: So many rows at the top and at the bottom are always looked at.
_TOP, _BOTTOM = 3, 10


class Shapes:
    """Its arrays have an entry for each of the sample's rows, or for each of its columns."""

    def __init__(self, sample: Sample) -> None:
        size = len(sample.rows)
        filled, numbers = sample.is_filled.sum(axis=0), sample.is_number.sum(axis=0)
        is_usually_filled = 2 * filled > size
        self.is_numeric = (2 * numbers > filled) & (numbers > 1)
        #: The first column that most rows fill, which has their identifiers if they have any.
        self.key = key = int(is_usually_filled.argmax())
        #: The number of different texts, as a label may be repeated across its row.
        self.texts = np.array([len(set(sample.texts_of(row))) for row in range(size)])
        self.is_at_end = np.arange(size) < _TOP
        self.is_at_end[-_BOTTOM:] |= sample.has_end

        #: The row has at most one text, and lacks another that most rows have.
        self.is_bare = (~sample.is_filled & is_usually_filled & ~self.is_numeric).any(axis=1)
        self.is_bare &= self.texts < 2
        lacks_key = ~sample.is_filled[:, key]
        has_identifiers = _has_identifiers(sample, key)
        self.lacks_identifier = lacks_key & has_identifiers
        is_words = np.array([sample.is_label(row, key) for row in range(size)])
        self.has_identifier = ~lacks_key & ~is_words & has_identifiers
        #: The row has words where nearly all others have a number or a code as their identifier.
        self.is_labelled = _labelled(sample.texts[key], is_words, bool(self.is_numeric[key]))
        stands_out = self.is_bare | self.is_labelled | lacks_key
        #: The rows that begin with a word such as "Total", and those that have one anywhere.
        self.labels = self._rare(sample, _LABELS.fullmatch, stands_out, anywhere=False)
        self.is_labelled[list(self.labels)] = True
        worded = self._rare(sample, _WORDS.search, stands_out, anywhere=True)
        self.has_word = np.isin(range(size), list(worded))
        #: The row has a label or no identifier, and few other texts.
        self.is_apart = (self.is_labelled | self.lacks_identifier) & (self.texts <= 2)
        self.is_odd = self.is_apart | self.is_bare | (lacks_key & (self.texts == 0))

    def _rare(
        self, sample: Sample, matches: Callable[[str], object], stands_out: Array, anywhere: bool
    ) -> dict[int, str]:
        """Return the rows with such a text, unless it is a category that whole records have too."""
        by_text = defaultdict(list)
        for row in range(len(sample.rows)):
            for text in dict.fromkeys(sample.texts_of(row)[: None if anywhere else 1]):
                by_text[text].append(row)
        last = np.flatnonzero(sample.is_number.any(axis=1))[-1:].tolist() if sample.has_end else []
        most_texts = 1 if anywhere else 2
        return {
            row: text
            for text, rows in by_text.items()
            if matches(text)
            if stands_out[rows].all() or (rows == last and self.texts[rows[0]] <= most_texts)
            for row in rows
        }


def _has_identifiers(sample: Sample, key: int) -> bool:
    cells = [text for text in sample.texts[key] if text is not None]
    if len(set(cells)) < 0.9 * len(cells) or len(cells) < 0.6 * len(sample.rows):
        return False
    numbers = sample.numbers[sample.is_number[:, key], key]
    if 2 * len(numbers) < len(cells):
        return not _DATE.match(cells[len(cells) // 2])
    # Measurements may all differ too, but are neither counted up nor as large as record numbers.
    is_counted = (np.diff(numbers) > 0).mean() > 0.9 if len(numbers) > 1 else False
    return bool((numbers % 1 == 0).all() and (is_counted or np.median(numbers) > 9999))


def _labelled(texts: list[str], is_words: Array, is_numeric: bool) -> Array:
    lengths = Counter(len(text) for text in texts if text)
    found: Array = is_words & (is_words.sum() <= len(texts) / 2)
    for row in [] if is_numeric else np.flatnonzero(found).tolist():
        # A random pseudonym may by chance have no digit.
        is_like_others = lengths[len(text := texts[row])] > 1 and " " not in text
        found[row] = not is_like_others or text.istitle()
    return found if is_numeric or found.sum() <= len(texts) / 5 else np.zeros_like(found)
