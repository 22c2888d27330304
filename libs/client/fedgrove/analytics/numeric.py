"""The rounds that describe one numeric column."""

import math
import sys
from fractions import Fraction

import numpy as np

from fedgrove.analytics.attendance import attend, attendance
from fedgrove.analytics.description import Numbers
from fedgrove.analytics.histograms import histogram_edges, inclusive, merge_thin_bins
from fedgrove.analytics.messages import BinCounts, Dialogue, Message, Pooled, integer, real
from fedgrove.analytics.narrowing import Narrowing
from fedgrove.analytics.question import Question
from fedgrove.analytics.records import HeldNumbers
from fedgrove.analytics.scales import choose_scale

_LARGEST, _INT64 = sys.float_info.max, np.iinfo(np.int64)
#: A total that is too large for a float travels in this unit instead.
_HUGE = 2**512
#: Most records lie within this many standard deviations of the mean.
_BULK = Fraction(3, 2)


def describe_numbers(
    name: str, held: HeldNumbers, question: Question, bins_per_round: int
) -> Dialogue[Numbers]:
    held, message = attend(held, question.min_count)
    pooled = yield message | _outline(held)
    present = attendance(pooled)
    if not (count := present["count"]):
        unknown = dict.fromkeys(question.percentiles, math.nan)
        return Numbers(**present, percentiles=unknown, errors=dict(unknown))

    places, single = int(pooled["decimal_places"]), bool(pooled["single_precision"])
    ends = ("whole_min", "whole_max") if places == 0 else ("min", "max")
    low, high = (pooled[end].item() + 0 for end in ends)
    scale = choose_scale(low, high, places, single)
    fewest = None if question.exact else question.min_count
    narrowing = Narrowing(scale, (low, high), count, question.percentiles, fewest, bins_per_round)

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
    if bins := question.bins(name):
        edges = histogram_edges(bins, low, high, count // question.fewest_in_bin)
        message["histogram"] = BinCounts(inclusive(edges))
    if question.exact:
        pooled = yield from _narrow(narrowing, message)
    else:
        pooled = yield message

    offset = Fraction(pooled["deviations"].item()) / count
    spread = max(Fraction(pooled["squared_deviations"].item()) - count * offset**2, Fraction(0))
    variance = float(spread / (count - question.ddof)) if count > question.ddof else math.nan
    if not question.exact:
        reach = _BULK * Fraction(math.sqrt(spread / count)) * unit
        narrowing.begin_within(float(max(centre - reach, low)), float(min(centre + reach, high)))
        yield from _narrow(narrowing, {})
    estimates = {each: narrowing.estimate(each, single) for each in question.percentiles}
    histogram = None
    if bins:
        histogram = merge_thin_bins(edges, pooled["histogram"][1:], question.fewest_in_bin)
    with np.errstate(over="ignore"):
        return Numbers(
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


def _outline(held: HeldNumbers) -> Message:
    """A site without values sends each operation's neutral element, which changes nothing."""
    whole = held.count > 0 and held.places == 0
    total = held.moments.total
    huge = abs(total) > _HUGE
    return {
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


def _nearest_float(value: Fraction) -> float:
    return float(min(max(value, Fraction(-_LARGEST)), Fraction(_LARGEST)))


def _narrow(narrowing: Narrowing, along: Message) -> Dialogue[Pooled]:
    """Narrow to the end. `along` shares the first round, and its pooled values are returned."""
    answers: Pooled = {}
    while len(edges := narrowing.next_edges()) or along:
        answers |= yield along | ({"bins": BinCounts(edges)} if len(edges) else {})
        if len(edges):
            narrowing.learn(answers.pop("bins"))
        along = {}
    return answers
