"""The rounds that describe one column of numbers, dates or durations."""

import math
import sys
from fractions import Fraction
from functools import partial
from itertools import compress

import numpy as np

from fedgrove.analytics.attendance import attend, attendance
from fedgrove.analytics.counting import BinCounts
from fedgrove.analytics.description import Numbers, Times
from fedgrove.analytics.histograms import Binning
from fedgrove.analytics.messages import Dialogue, Message, Part, Pooled, integer, real
from fedgrove.analytics.narrowing import Narrowing
from fedgrove.analytics.question import Edges, Question
from fedgrove.analytics.records import HeldNumbers
from fedgrove.analytics.scales import Multiples, choose_scale
from fedgrove.analytics.times import STEPS, Kind
from fedgrove.errors import InvalidInput
from fedgrove_schema.layout import Array

_LARGEST, _INT64 = sys.float_info.max, np.iinfo(np.int64)
#: A total that is too large for a float travels in this unit instead.
_HUGE = 2**512


def describe_numbers(
    name: str, held: HeldNumbers, question: Question, bins_per_round: int
) -> Dialogue[Numbers | Times]:
    held, message = attend(held, question.min_count)
    pooled = yield message | _outline(held)
    present = attendance(pooled)
    if not (count := present["count"]):
        unknown = dict.fromkeys(question.percentiles, math.nan)
        return Numbers(**present, percentiles=unknown, errors=dict(unknown))

    kind, step = _agreed_kind(name, pooled["kind"])
    places, single = int(pooled["decimal_places"]), bool(pooled["single_precision"])
    ends = ("whole_min", "whole_max") if places == 0 else ("min", "max")
    low, high = (pooled[end].item() + 0 for end in ends)
    scale = choose_scale(low, high, places, single) if kind is Kind.NUMBERS else Multiples(step)
    narrowing = Narrowing(scale, (low, high), count, question, bins_per_round)

    # Deviations from the pooled mean, in a unit near their size, neither cancel nor overflow.
    total = Fraction(pooled["sum"].item()) + Fraction(pooled["huge_sum"].item()) * _HUGE
    centre = min(max(Fraction(_nearest_float(total / count)), Fraction(low)), Fraction(high))
    exponent = math.frexp(high / 2 - low / 2)[1] if high - low > 1 else math.frexp(high - low)[1]
    unit = Fraction(2) ** exponent
    deviations, squares = held.moments.around(centre)
    message = {
        "deviations": real("sum", float(deviations / unit)),
        "squared_deviations": real("sum", float(squares / unit**2)),
    }
    fewest, histogram = question.fewest_in_bin, None
    if bins := question.bins(name):
        if isinstance(bins, Edges) and bins.kind is not kind:
            raise InvalidInput(
                f"The column {name!r} holds {kind.value}, and its edges in `bins` are "
                f"{bins.kind.value}; give it edges of its own kind, in a dict by column."
            )
        binning = Binning(bins, low, high, count // fewest)
        message["histogram"] = asked = BinCounts([binning.stretch], fewest, kind)
        pooled = (
            (yield from _narrow(narrowing, fewest, kind, message))
            if question.exact
            else (yield message)
        )
        (totals,) = asked.totals(pooled["histogram"])
        histogram = binning.histogram(totals, count)
        if not question.exact:
            narrowing.begin_with(binning.stretch, totals)
            yield from _narrow(narrowing, fewest, kind, {})
    else:
        pooled = yield from _narrow(narrowing, fewest, kind, message)

    offset = Fraction(pooled["deviations"].item()) / count
    spread = max(Fraction(pooled["squared_deviations"].item()) - count * offset**2, Fraction(0))
    variance = float(spread / (count - question.ddof)) if count > question.ddof else math.nan
    estimates = {each: narrowing.estimate(each, single) for each in question.percentiles}
    with np.errstate(over="ignore"):
        numbers = Numbers(
            **present,
            mean=float(min(max(centre + offset * unit, low), high)),
            std=float(np.ldexp(math.sqrt(variance), exponent)),
            variance=float(np.ldexp(variance, 2 * exponent)),
            min=low,
            max=high,
            percentiles={each: estimate.value for each, estimate in estimates.items()},
            errors={each: estimate.error for each, estimate in estimates.items()},
            histogram=histogram,
        )
    return numbers if kind is Kind.NUMBERS else Times.of(numbers, kind)


def _kind(held: HeldNumbers) -> Part:
    """Return a flag for each kind of value, and then how fine the site's dates or durations are."""
    fineness = list(STEPS.values()).index(held.step)
    flags = [held.count > 0 and held.kind is kind for kind in Kind]
    detail = "" if held.kind is Kind.NUMBERS else f", to the {list(STEPS)[fineness]}"
    return Part("max", np.array([*flags, fineness], np.int64), lambda: held.kind.value + detail)


def _agreed_kind(name: str, pooled: Array) -> tuple[Kind, int]:
    first, *others = compress(Kind, pooled)
    if others:
        raise InvalidInput(
            f"The column {name!r} holds {first.value} at one site and {others[0].value} at "
            "another; give it the same type at all."
        )
    return first, list(STEPS.values())[pooled[-1]]


def _outline(held: HeldNumbers) -> Message:
    """Return a site's first totals. Without values, it sends each operation's neutral element."""
    whole = held.count > 0 and held.places == 0
    total = held.moments.total
    huge = abs(total) > _HUGE
    outline = {
        "kind": _kind(held),
        "sum": real("sum", 0 if huge else float(total)),
        "huge_sum": real("sum", float(total / _HUGE) if huge else 0),
        "min": real("min", min(held.low, _LARGEST)),
        "max": real("max", max(held.high, -_LARGEST)),
        # A float cannot hold every 64-bit integer.
        "whole_min": integer("min", int(held.low) if whole else _INT64.max),
        "whole_max": integer("max", int(held.high) if whole else _INT64.min),
        "decimal_places": integer("max", held.places),
        "single_precision": integer("min", held.single_precision),
    }
    if held.kind is not Kind.NUMBERS:
        for end, value in {"min": held.low, "max": held.high}.items():
            for label in (end, f"whole_{end}"):
                outline[label] = outline[label]._replace(meaning=partial(held.kind.readable, value))
    return {**outline}


def _nearest_float(value: Fraction) -> float:
    return float(min(max(value, Fraction(-_LARGEST)), Fraction(_LARGEST)))


def _narrow(narrowing: Narrowing, fewest: int, kind: Kind, along: Message) -> Dialogue[Pooled]:
    """Run the narrowing rounds. `along` is sent with the first, and its pooled values returned."""
    answers: Pooled = {}
    while (stretches := narrowing.next_stretches()) or along:
        asked = BinCounts(stretches, fewest, kind)
        answers |= yield along | ({"bins": asked} if stretches else {})
        if stretches:
            narrowing.learn(asked.totals(answers.pop("bins")))
        along = {}
    return answers
