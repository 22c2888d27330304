"""One site's part in `describe`: it takes all columns through their rounds together."""

import hashlib
import json
import warnings
from collections.abc import Callable, Generator, Mapping
from typing import Any, NamedTuple

import numpy as np

from fedgrove.analytics.categorical import describe_categories
from fedgrove.analytics.counting import BinCounts
from fedgrove.analytics.description import Categories, Description, Numbers, Times
from fedgrove.analytics.labels import alike_but_for_spelling
from fedgrove.analytics.messages import Dialogue, Message, Part, counted, pack, unpack
from fedgrove.analytics.numeric import describe_numbers
from fedgrove.analytics.question import Question
from fedgrove.analytics.records import Records
from fedgrove.errors import AnalyticsWarning, FedgroveError
from fedgrove.patterns import listed
from fedgrove_aggregation.services import FIXED
from fedgrove_schema.layout import Array, fixed_name

#: This must change whenever the rounds do, so that sites with different versions are refused.
_PROTOCOL = "describe 2"
_SITES = fixed_name("sum", "participants")
_LONGEST_HEADER = 250
#: This is 16 MB of counts. A wide table takes more rounds instead of larger uploads.
_BINS_PER_ROUND = 2**21


class Upload(NamedTuple):
    agreed: Mapping[str, str]
    step: int
    previous_aggregation: str
    #: The parts are keyed by column and then by label.
    parts: Mapping[str, Mapping[str, Part]]

    @property
    def header(self) -> dict[str, str]:
        place = {"step": str(self.step), "previous_aggregation": self.previous_aggregation}
        return {**self.agreed, **place}

    @property
    def fields(self) -> dict[str, Array]:
        header = {
            fixed_name("must_match", key): np.array([_short(text)])
            for key, text in self.header.items()
        }
        return header | {_SITES: np.ones(1, np.int64)} | pack(self.parts)

    @property
    def account(self) -> dict[str, Any]:
        """The content of `fields` in readable form, for the site's log."""
        columns = {
            name: {label: (part.meaning or part.values.tolist)() for label, part in parts.items()}
            for name, parts in self.parts.items()
        }
        return {"step": self.step, "header": self.header, "columns": columns}


class Result(NamedTuple):
    fields: Mapping[str, Array]
    aggregation_id: str


def job(table: Any, question: Question) -> Generator[Upload, Result, Description]:
    """Yield this site's upload for each round, and be sent that round's result."""
    records = Records(table, question)
    header = {
        "job": _PROTOCOL,
        "columns": json.dumps(sorted(records.columns), ensure_ascii=False),
        **question.agreed_arguments(),
    }
    # The first round holds the header alone: no statistic leaves before the sites agree on it.
    result = yield Upload(header, 1, "", {})
    sites, step = int(result.fields[_SITES][0]), 1

    bins_per_column = _BINS_PER_ROUND // max(len(records.numbers), 1)
    dialogues: dict[str, Dialogue[Numbers | Times | Categories]] = {
        name: describe_numbers(name, records.numbers[name], question, bins_per_column)
        if name in records.numbers
        else describe_categories(name, records.categories[name], question)
        for name in sorted(records.columns)
    }
    messages = {name: next(dialogue) for name, dialogue in dialogues.items()}
    shared = {name for name, message in messages.items() if _has_values(message)}
    finished = {}
    while messages:
        step += 1
        parts = _count(records, messages, shared)
        result = yield Upload(header, step, result.aggregation_id, parts)
        if result.fields[_SITES][0] != sites:
            raise FedgroveError("A site left before describe had finished; run it again at all.")
        messages = {}
        for name, pooled in unpack(parts, result.fields).items():
            try:
                messages[name] = dialogues[name].send(pooled)
            except StopIteration as end:
                finished[name] = end.value
    for name, held in records.categories.items():
        column = finished[name]
        assert isinstance(column, Categories)
        _warn_of_spellings(name, [*column.counts, *(question.categories[name] or ()), *held.counts])
    return Description({name: finished[name] for name in records.columns}, sites, step)


def run(table: Any, question: Question, exchange: Callable[[Upload], Result]) -> Description:
    steps = job(table, question)
    upload = next(steps)
    while True:
        result = exchange(upload)
        try:
            upload = steps.send(result)
        except StopIteration as end:
            description: Description = end.value
            return description


def rehearse(table: Any, question: Question) -> list[dict[str, Any]]:
    """Return the account of every upload that this site would make if it were the only one."""
    accounts = []

    def alone(upload: Upload) -> Result:
        accounts.append(upload.account)
        pooled = {}
        for name, values in upload.fields.items():
            operation = FIXED.operation_for(name)
            assert operation
            pooled[name] = operation.combine(values[np.newaxis], np.ones(1))
        return Result(pooled, "(dry run)")

    run(table, question, alone)
    return accounts


def warn_of_withheld(description: Description, min_count: int) -> None:
    if names := [name for name, column in description.items() if column.withheld]:
        warnings.warn(
            f"Sites with fewer than {min_count} values withheld "
            f"{listed(names, 10)}, so those statistics leave them out.",
            AnalyticsWarning,
            stacklevel=4,
        )


def _warn_of_spellings(column: str, names: list[str]) -> None:
    """Warn of categories that differ only in spelling. They stay apart, as codes must."""
    if alike := alike_but_for_spelling(names):
        warnings.warn(
            f"{alike[0]!r} and {alike[1]!r} in {column!r} are counted apart; if they are one "
            "category, spell it the same way at every site.",
            AnalyticsWarning,
            stacklevel=6,
        )


def _has_values(first: Message) -> bool:
    count = first["count"]
    return isinstance(count, Part) and bool(count.values)


def _count(
    records: Records, messages: Mapping[str, Message], shared: set[str]
) -> dict[str, dict[str, Part]]:
    """Fill in every column's bins, with one pass over the records."""
    wanted = {
        (name, label): part.edges
        for name, message in messages.items()
        for label, part in message.items()
        if isinstance(part, BinCounts) and name in shared
    }
    totals = records.count_up_to([(name, edges) for (name, _), edges in wanted.items()])
    up_to = dict(zip(wanted, totals, strict=True))
    return {
        name: {
            label: part
            if isinstance(part, Part)
            else counted(part, up_to.get((name, label), np.zeros(len(part.edges), np.int64)))
            for label, part in message.items()
        }
        for name, message in messages.items()
    }


def _short(text: str) -> str:
    if len(text) <= _LONGEST_HEADER:
        return text
    digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]
    return f"{text[: _LONGEST_HEADER - 40]}... {digest}"
