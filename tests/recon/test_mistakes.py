"""A mistake is an error that names its cause."""

import numpy as np
import pytest

from fedgrove import recon
from tests.recon import ratings
from tests.recon.linear import Linear, client, one_round, training

REUSED = Linear()
MEDIAN = recon.MedianFactory()


def linear_with(**methods):
    return type("Faulty", (Linear,), methods)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model_fn": object}, "must return a ReconstructionModel, found object"),
        ({"model_fn": Linear()}, "model_fn must be a function"),
        ({"model_aggregator_factory": "mean"}, "model_aggregator_factory must be"),
        ({"model_aggregator_factory": recon.MeanFactory}, "must be an instance"),
        ({"model_distributor": print}, "model_distributor must be"),
        ({"loss_fn": recon.MeanSquaredError()}, "loss_fn must be a function"),
        ({"loss_fn": object}, "loss_fn must return a Loss"),
        ({"metrics_fn": recon.rating_accuracy}, "metrics_fn must return a list"),
        ({"server_optimizer_fn": lambda: recon.build_sgdm(1)}, "server_optimizer_fn must be"),
        ({"client_optimizer_fn": 0.1}, "client_optimizer_fn must be"),
        ({"client_weighting": "uniform"}, "client_weighting must be"),
    ],
)
def test_an_argument_of_the_wrong_type(options, message):
    with pytest.raises(TypeError, match=message):
        training(**options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model_fn": lambda: REUSED}, "a new model on each call"),
        ({"model_aggregator_factory": MEDIAN}, "UNIFORM"),
        ({"model_aggregator_factory": MEDIAN, "client_weighting": len}, "UNIFORM"),
        ({"metrics_fn": lambda: [recon.rating_accuracy()] * 2}, "'accuracy' twice"),
        ({"metrics_fn": lambda: [recon.rating_accuracy(name="loss")]}, "'loss' twice"),
        ({"model_fn": linear_with(initial_locals=lambda *_: {"w": 0.0})}, r"overlap.*\['w'\]"),
        ({"model_fn": linear_with(initial_locals=lambda *_: {})}, "cover.*'b'"),
        ({"model_fn": linear_with(initial_locals=lambda *_: {"b": 0})}, "floating point"),
        ({"model_fn": linear_with(gradients=lambda *_: (0, {"b": [1, 2]}))}, r"shape \(\)"),
        ({"model_fn": linear_with(gradients=lambda *_: (0, {}))}, "must include 'b'"),
        ({"client_weighting": lambda _: -1}, "client_weighting must return.*-1"),
        ({"clients": [[(1.0, 5.0)]]}, "one label per example"),
        ({"clients": [[(np.ones(2), np.ones(3))]]}, "labels' shape"),
    ],
)
def test_an_argument_with_a_wrong_value(options, message):
    with pytest.raises(ValueError, match=message):
        one_round(**options)


@pytest.mark.parametrize(
    "build", [recon.build_sgdm, recon.build_adam, recon.build_yogi, recon.build_adagrad]
)
def test_a_negative_rate(build):
    with pytest.raises(ValueError, match=r"learning_rate.*greater than or equal to 0.*-0\.1"):
        build(-0.1)


def test_a_negative_cap_which_a_slice_would_accept():
    with pytest.raises(ValueError, match="recon_steps_max must not be negative, found -1"):
        recon.build_dataset_split_fn(recon_steps_max=-1)


def test_one_dataset_in_place_of_a_list_of_them():
    with pytest.raises(TypeError, match="must yield batches"):
        one_round(client(5, 6, 8, 9, batch_size=2))


def test_a_matrix_of_two_rows_is_not_taken_for_inputs_and_labels():
    with pytest.raises(TypeError, match=r"must yield batches.*found ndarray"):
        one_round([[np.ones((2, 3), np.float32)]])


@pytest.mark.parametrize(
    ("weights", "message"),
    [({"w": 1, "b": 1}, r"globals \['w'\]"), ({"w": [1, 2]}, "shape"), ({"w": np.nan}, "finite")],
)
def test_weights_that_are_not_the_globals(weights, message):
    process = training()
    with pytest.raises(ValueError, match=message):
        process.set_model_weights(process.initialize(), weights)


@pytest.mark.parametrize("item", [-1, ratings.ITEMS])
def test_an_item_that_the_model_does_not_have(item):
    process = training(ratings.factorization)
    with pytest.raises(ValueError, match=f"from 0 to 29, found {item}"):
        process.next(process.initialize(), [[(np.array([item]), np.ones(1))]])


def test_a_reconstruction_that_diverges():
    with pytest.raises(FloatingPointError, match="'b' not finite"):
        recon.reconstruct(Linear, {"w": 0}, client(np.nan), loss_fn=recon.MeanSquaredError)
