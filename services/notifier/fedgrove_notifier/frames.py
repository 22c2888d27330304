"""The frames that are sent over the websocket."""

import json
from functools import lru_cache
from typing import NamedTuple, assert_never
from uuid import UUID

from fedgrove_schema.events import Notice, ResultReady, RoundLost, RunChanged


class Frame(NamedTuple):
    text: str
    #: The id of the result that this frame announces, if it announces one.
    result: UUID | None = None


@lru_cache(maxsize=64)
def result_frame(result: UUID) -> Frame:
    """Return the frame that announces a result. Thousands of sockets may share it."""
    return Frame(_text("aggregation_status", aggregation_id=result), result)


def frame_for(notice: Notice) -> Frame:
    match notice:
        case RunChanged():
            return Frame(_text("run_status", run_status=notice.run_status))
        case ResultReady(aggregation_id=result):
            return result_frame(result)
        # These have other types, as the published client takes any `aggregation_status` for a
        # result.
        case RoundLost(refusal=None):
            return Frame(_text("aggregation_failed", aggregation_id=notice.aggregation_id))
        case RoundLost():
            assert notice.refusal
            refusal = notice.refusal.model_dump()
            return Frame(
                _text("aggregation_refused", aggregation_id=notice.aggregation_id, **refusal)
            )
    assert_never(notice)


def _text(message_type: str, **body: object) -> str:
    return json.dumps({"message_type": message_type, "body": body}, default=str)
