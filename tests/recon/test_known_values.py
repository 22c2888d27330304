"""Values from TensorFlow Federated's tests, or worked out independently of this code."""

import math

import numpy as np
import pytest

from fedgrove import recon
from fedgrove_aggregation.optimizers import initial_slots
from tests.recon.linear import CLIENTS, client, one_round, training


def evaluate(model_fn, w, **options):
    process = recon.build_fed_recon_eval(model_fn, loss_fn=recon.MeanSquaredError, **options)
    state = process.set_model_weights(process.initialize(), {"w": w})
    state, metrics = process.next(state, CLIENTS)
    assert process.get_model_weights(state) == {"w": w}
    return metrics["client_work"]["eval"]


def test_evaluation_without_reconstruction_or_a_split(linear_fn):
    metrics = evaluate(
        linear_fn,
        1.0,
        reconstruction_optimizer_fn=recon.build_sgdm(0.0),
        dataset_split_fn=recon.build_dataset_split_fn(),
    )
    assert metrics == {"num_examples": 6, "loss": pytest.approx(59 / 3)}


def test_evaluation_reconstructs_with_momentum(linear_fn):
    metrics = evaluate(linear_fn, 0.0, reconstruction_optimizer_fn=recon.build_sgdm(0.1, 0.5))
    assert metrics == {"num_examples": 2, "loss": pytest.approx(6.61)}


def test_three_rounds_with_every_default(linear_fn):
    process = training(linear_fn)
    state = process.initialize()
    for w, loss in [(1.2, 9.36), (1.8048, 2.646144), (2.1096192, 0.94071715)]:
        state, metrics = process.next(state, CLIENTS)
        assert process.get_model_weights(state) == {"w": pytest.approx(w)}
        assert metrics["client_work"]["train"]["loss"] == pytest.approx(loss)
        assert not metrics["finalizer"]["skipped"]


def test_clients_of_one_batch_have_nothing_to_train_on(linear_fn):
    w, metrics = one_round([client(5, 6, 8, batch_size=3)] * 2, linear_fn)
    assert w == 0
    assert metrics["client_work"]["train"]["num_examples"] == 0
    assert math.isnan(metrics["client_work"]["train"]["loss"])
    assert metrics["finalizer"] == {"total_weight": 0, "update_non_finite": False, "skipped": True}


@pytest.mark.parametrize(
    ("optimizer", "expected"),
    [
        (recon.build_sgdm(0.01), [0.98, 0.96, 0.94, 0.92]),
        (recon.build_sgdm(0.01, momentum=0.5), [0.98, 0.95, 0.915, 0.8775]),
        (recon.build_sgdm(0.01, momentum=0.5, nesterov=True), [0.97, 0.935, 0.8975, 0.85875]),
        (recon.build_adam(0.1, epsilon=0), [0.9, 0.8, 0.7, 0.6]),
        (recon.build_adagrad(0.01, 0, epsilon=0), [0.99, 0.9829289, 0.9771554, 0.9721554]),
    ],
)
def test_four_steps_down_a_constant_gradient(optimizer, expected):
    w = np.array(1.0)
    slots = initial_slots(optimizer, w)
    for step, value in enumerate(expected, start=1):
        w, slots = optimizer.update(w, np.array(2.0), slots, step)
        assert w == pytest.approx(value)


def test_a_first_step_of_yogi_with_its_defaults():
    second = 1e-6 + 0.001 * 1.2**2
    expected = 0.1 * math.sqrt(0.001) / 0.1 * 0.12 / (math.sqrt(second) + 1e-3)
    assert one_round(server_optimizer_fn=recon.build_yogi(0.1))[0] == pytest.approx(expected)


def test_a_new_user_is_reconstructed_from_all_of_their_batches(linear_fn):
    user = recon.reconstruct(linear_fn, {"w": 1.0}, CLIENTS[0], loss_fn=recon.MeanSquaredError)
    # b goes a fifth of the way to each of 4, 4 and 5: 0.8, 1.44, 2.152.
    assert user.local_weights == {"b": pytest.approx(2.152)}
    assert user.predict(np.float32([10])) == pytest.approx([12.152])
