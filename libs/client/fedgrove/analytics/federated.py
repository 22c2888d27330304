"""Takes the steps of `describe` through a branch's rounds."""

from collections.abc import Callable, Mapping
from typing import Any

from fedgrove.analytics.description import Description
from fedgrove.analytics.job import Result, Upload, run, warn_of_withheld
from fedgrove.analytics.question import Question
from fedgrove.sent_log import SentLog
from fedgrove_schema.layout import Array

#: Takes a step's fields, its label and whether it continues a job, and returns the round's result.
type Step = Callable[[Mapping[str, Array], str, bool], Result]


def describe(step: Step, table: Any, question: Question, log: SentLog) -> Description:
    def exchange(upload: Upload) -> Result:
        log.add(lambda: upload.account)
        return step(upload.fields, f"describe, step {upload.step}", upload.step > 1)

    description = run(table, question, exchange)
    warn_of_withheld(description, question.min_count)
    return description
