"""The arithmetic against simpler statements of it, on generated inputs."""

import tracemalloc
from functools import partial

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from fedgrove import recon
from tests.recon.linear import training
from tests.recon.ratings import FACTORS, factorization, run, users

quick = settings(max_examples=25, deadline=None, derandomize=True, database=None)
seeds = st.integers(0, 2**32)
losses = st.sampled_from([recon.MeanSquaredError(), recon.Huber(0.7)])
optimizers = st.sampled_from(
    [
        recon.build_sgdm(0.1),
        recon.build_sgdm(0.05, 0.9, nesterov=True),
        recon.build_adam(0.05),
        recon.build_yogi(0.05),
        recon.build_adagrad(0.1, 0, epsilon=0),
    ]
)


@quick
@given(seeds, losses, st.floats(0, 3), st.floats(0, 3), st.floats(0, 3))
def test_gradients_are_the_slope_of_the_penalised_loss(seed, loss, item_l2, user_l2, bias_l2):
    rng = np.random.default_rng(seed)
    model = factorization(item_l2=item_l2, user_l2=user_l2, user_bias_l2=bias_l2)
    shapes = model.initial_globals(rng) | model.initial_locals(rng)
    weights = {name: rng.normal(size=value.shape) for name, value in shapes.items()}
    batch = recon.Batch(rng.integers(4, size=6), rng.uniform(1, 5, 6))

    def objective(at):
        penalty = (
            item_l2 * np.square(at["item_factors"][batch.x]).sum()
            + user_l2 * np.square(at["user_factors"]).sum()
            + bias_l2 * np.square(at["user_bias"])
        )
        return loss.value(batch.y, model.predict(at, batch.x)) + penalty / 2 / len(batch.y)

    _, gradients = model.gradients(weights, batch, loss, list(weights))
    for name, value in weights.items():
        step = rng.normal(size=value.shape) * 1e-6
        rise = objective(weights | {name: value + step}) - objective(weights | {name: value - step})
        np.testing.assert_allclose(np.sum(gradients[name] * step), rise / 2, rtol=1e-4, atol=1e-12)


class WholeTable(recon.MatrixFactorization):
    select_rows = recon.ReconstructionModel.select_rows


@quick
@given(seeds, optimizers)
def test_training_only_the_rated_rows_is_training_the_whole_table(seed, optimizer):
    def train(model):
        process = training(
            partial(model, 30, FACTORS, biases=True, item_l2=0.1),
            client_optimizer_fn=optimizer,
            dataset_split_fn=recon.build_dataset_split_fn(2, 5, 2, split_dataset=True),
        )
        return run(process, users(3, seed), 2).global_model_weights

    np.testing.assert_equal(train(recon.MatrixFactorization), train(WholeTable))


def test_a_client_allocates_nothing_of_the_size_of_the_item_table():
    process = training(partial(recon.MatrixFactorization, 50_000, 8))
    state, peaks = process.initialize(), []

    def watched():
        for user in users(3):
            tracemalloc.start()
            yield user
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()

    process.next(state, watched())
    assert max(peaks) < state.global_model_weights["item_factors"].nbytes / 20


@quick
@given(seeds, st.lists(st.floats(0.01, 1000), min_size=1, max_size=7), st.floats(0.1, 5))
def test_aggregators_of_sparse_deltas_match_numpy_on_dense_ones(seed, weights, clip_norm):
    rng = np.random.default_rng(seed)
    deltas = [
        {
            "table": recon.Change((5, 2), rng.permutation(5)[:3], rng.normal(size=(3, 2))),
            "scalar": recon.Change((), ..., rng.normal(size=())),
        }
        for _ in weights
    ]
    dense = np.array([np.append(d["table"].dense(), d["scalar"].dense()) for d in deltas])
    clipped = dense * np.minimum(1, clip_norm / np.linalg.norm(dense, axis=1, keepdims=True))
    for output, expected in [
        (recon.MeanFactory().next({}, deltas, weights), np.average(dense, 0, weights)),
        (recon.UnweightedMeanFactory().next({}, deltas), dense.mean(axis=0)),
        (recon.MedianFactory().next({}, deltas), np.median(dense, axis=0)),
        (
            recon.ClippingMeanFactory(clip_norm).next({}, deltas, weights),
            np.average(clipped, 0, weights),
        ),
    ]:
        found = np.append(output.result["table"], output.result["scalar"])
        np.testing.assert_allclose(found, expected, atol=1e-12)
