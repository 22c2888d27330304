"""`Combiner` takes a field through several rounds of each learning service, in blocks."""

from itertools import pairwise

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from fedgrove_aggregation.blocks import Block, Combiner
from fedgrove_aggregation.plan import Plan, slot_dtype
from fedgrove_aggregation.services import method_for
from fedgrove_schema.layout import Field, Layout
from fedgrove_schema.services import SERVICE
from tests.training import reference


def fedopt(name, learning_rate=0.05, **more):
    optimizer = {"name": name, "learning_rate": learning_rate, **more}
    return {"current": "fedopt", "server_optimizer": optimizer}


#: Each service's settings, and the same service written from its formulas.
SERVICES = {
    "average": ({"current": "average"}, reference.Plain),
    "median": ({"current": "median"}, lambda: reference.Plain(reference.median)),
    "trimmed": (
        {"current": "trimmed-mean", "trim_fraction": 0.25},
        lambda: reference.Plain(reference.trimmed_mean(0.25)),
    ),
    "maml": ({"current": "maml", "meta_learning_rate": 0.3}, reference.Maml),
    "momentum": (fedopt("sgd", 0.5, momentum=0.9), reference.Momentum),
    "adagrad": (fedopt("adagrad"), reference.Adagrad),
    "adam": (fedopt("adam"), reference.Adam),
    "yogi": (fedopt("yogi"), reference.Yogi),
}
ANY_SERVICE = st.sampled_from(list(SERVICES))
STEPPING = st.sampled_from(["maml", "momentum", "adagrad", "adam", "yogi"])
FLOATS = st.sampled_from(["f2", "f4", "f8"])
WEIGHTS = st.lists(st.integers(1, 1000), min_size=1, max_size=5).map(sorted)
ROUNDS, COLUMNS = 4, 6


class Run:
    """Keeps one field's state between rounds, as the aggregator keeps it in the store."""

    def __init__(self, service, dtype, cuts=(), buffer=False):
        pacing = {"files_per_aggregation": 1, "input_expiry_time_s": 1, "results_expiry_time_s": 1}
        self._method = method_for(SERVICE.validate_python(SERVICES[service][0] | pacing))
        layout = Layout([Field("w", np.dtype(dtype), (COLUMNS,), buffer)])
        ((_, self._recipe),) = Plan([layout], self._method).recipes
        self._edges, self._previous, self._steps = [0, *sorted(cuts), COLUMNS], None, 0
        count = self._method.step.slot_count if self._method.step else 0
        # The aggregator reuses its buffers, so a first round must not rely on what they hold.
        self.slots = [np.full(COLUMNS, np.nan, slot_dtype(np.dtype(dtype))) for _ in range(count)]

    def round(self, values, weights):
        """Return the result, and the columns that were reported as not finite."""
        sent, result, bad = values.copy(), np.empty(COLUMNS, values.dtype), np.zeros(COLUMNS, bool)
        combiner = Combiner(np.array(weights, float), self._method.step, self._steps)
        block = Block(values, result, self._previous, self.slots)
        for start, stop in pairwise(self._edges):
            for reason, columns in combiner.combine(
                self._recipe, block.columns(slice(start, stop))
            ):
                assert reason == "non_finite"
                bad[start:stop] |= columns
        assert values.tobytes() == sent.tobytes()
        self._previous, self._steps = result if self._method.step else None, self._steps + 1
        return result, np.flatnonzero(bad).tolist()

    def results(self, uploads, weights):
        rounds = [self.round(values, weights) for values in uploads]
        assert not any(bad for _, bad in rounds)
        return np.array([result for result, _ in rounds])


def draw_uploads(data, dtype, rows):
    """Return values by round, leaf and column. They are sixteenths, which every float holds."""
    sixteenths = arrays(
        "i8", (ROUNDS, rows, COLUMNS), elements=st.integers(-999, 999), fill=st.nothing()
    )
    return (data.draw(sixteenths) / 16).astype(dtype)


@given(st.data(), ANY_SERVICE, WEIGHTS, st.sets(st.integers(1, COLUMNS - 1)))
def test_however_a_field_is_cut_it_follows_the_formulas(data, service, weights, cuts):
    uploads, formulas = draw_uploads(data, "f8", len(weights)), SERVICES[service][1]()
    right = [formulas.round(list(values), weights) for values in uploads]
    # Adam divides by epsilon where the gradient is only rounding, hence the absolute tolerance.
    np.testing.assert_allclose(
        Run(service, "f8", cuts).results(uploads, weights), right, 1e-9, 1e-6
    )


@given(st.data(), ANY_SERVICE, FLOATS, WEIGHTS, st.integers(1, 3))
def test_a_leaf_of_weighting_0_changes_no_bit_whatever_it_sends(
    data, service, dtype, weights, idle
):
    uploads = draw_uploads(data, dtype, len(weights))
    wild = data.draw(arrays(dtype, (ROUNDS, idle, COLUMNS), elements={"allow_nan": False}))
    joined = Run(service, dtype).results(np.hstack([wild, uploads]), [0] * idle + weights)
    assert joined.tobytes() == Run(service, dtype).results(uploads, weights).tobytes()


@given(st.data(), ANY_SERVICE, FLOATS, WEIGHTS)
def test_a_model_that_no_leaf_changes_stays_as_it_is(data, service, dtype, weights):
    finite = {"allow_nan": False, "allow_infinity": False}
    model = data.draw(arrays(dtype, COLUMNS, elements=finite))
    results = Run(service, dtype).results(np.tile(model, (ROUNDS, len(weights), 1)), weights)
    assert (results == model).all()


@given(st.data(), STEPPING, st.sampled_from(["?", "i1", "i8", "f4"]), WEIGHTS)
def test_integers_and_buffers_are_averaged_and_never_stepped(data, service, dtype, weights):
    uploads, run = draw_uploads(data, dtype, len(weights)), Run(service, dtype, (), dtype == "f4")
    assert (run.results(uploads, weights) == Run("average", dtype).results(uploads, weights)).all()
    assert not np.any(run.slots)


@given(st.data(), STEPPING, WEIGHTS)
def test_a_complex_value_is_stepped_as_two_real_ones(data, service, weights):
    real, imaginary = (draw_uploads(data, "f8", len(weights)) for _ in range(2))
    together = Run(service, "c16").results(real + 1j * imaginary, weights)
    for part, uploads in ((together.real, real), (together.imag, imaginary)):
        np.testing.assert_allclose(part, Run(service, "f8").results(uploads, weights), 1e-9, 1e-6)


@given(st.data(), ANY_SERVICE, FLOATS, WEIGHTS, st.sampled_from([np.inf, -np.inf]))
def test_an_infinity_that_all_leaves_send_is_an_ordinary_value(data, service, dtype, weights, mask):
    uploads = draw_uploads(data, dtype, len(weights))
    usual = Run(service, dtype).results(uploads, weights)
    uploads[1:3, :, 0] = mask
    results = Run(service, dtype).results(uploads, weights)
    assert results[1:3, 0].tolist() == [mask, mask]
    assert np.isfinite(results[3, 0])
    assert (results[:, 1:] == usual[:, 1:]).all()


@given(st.data(), STEPPING | st.just("average"), FLOATS, st.integers(0, ROUNDS - 1))
def test_an_infinity_from_one_leaf_is_reported_in_its_column_alone(data, service, dtype, number):
    uploads, run, weights = draw_uploads(data, dtype, 3), Run(service, dtype), [1, 2, 3]
    run.results(uploads[:number], weights)
    leaf, column = data.draw(st.integers(0, 2)), data.draw(st.integers(0, COLUMNS - 1))
    uploads[number, leaf, column] = np.inf
    assert run.round(uploads[number], weights)[1] == [column]


@given(st.sampled_from(["adagrad", "adam"]), st.integers(0, COLUMNS - 1))
def test_a_slot_that_overflows_is_reported_though_the_model_stays_finite(service, column):
    run, values = Run(service, "f8"), np.zeros((1, COLUMNS))
    run.round(values, [1])
    values[0, column] = 1e200
    result, bad = run.round(values, [1])
    assert np.isfinite(result).all()
    assert bad == [column]
