"""The arithmetic of the learning services, through the platform."""

from functools import partial
from uuid import uuid4

import numpy as np
import pytest

from fedgrove import InvalidInput, RoundRefused
from fedgrove_aggregation.services import method_for
from fedgrove_schema.services import TrimmedMean
from tests.support.federation import failure, npz
from tests.training import reference
from tests.training.sites import fedopt, model, together, values


@pytest.mark.parametrize(
    ("service", "expected"),
    [
        (fedopt("sgd", 0.01), [0.98, 0.96, 0.94, 0.92]),
        (fedopt("sgd", 0.01, momentum=0.5), [0.98, 0.95, 0.915, 0.8775]),
        (fedopt("sgd", 0.01, momentum=0.5, nesterov=True), [0.97, 0.935, 0.8975, 0.85875]),
        (fedopt("adam", 0.1, epsilon=0), [0.9, 0.8, 0.7, 0.6]),
        (
            fedopt("adagrad", 0.01, epsilon=0, initial_accumulator=0),
            [0.99, 0.9829289, 0.9771554, 0.9721554],
        ),
        ({"current": "maml", "meta_learning_rate": 0.25}, [0.5, 0, -0.5, -1]),
    ],
)
def test_four_steps_down_a_constant_gradient(federation, service, expected):
    """The optimizers' values are those of TensorFlow Federated's tests."""
    clients = federation(2, **service).clients()
    w = values(clients, 0, 2)
    for value in expected:
        w = values(clients, w - 1, w - 3)
        assert w == pytest.approx(value, abs=2e-7)


SERVICES = {
    "average": ({}, reference.Plain),
    "median": ({"current": "median"}, partial(reference.Plain, reference.median)),
    "trimmed-mean": (
        {"current": "trimmed-mean", "trim_fraction": 0.25},
        partial(reference.Plain, reference.trimmed_mean(0.25)),
    ),
    "maml": ({"current": "maml", "meta_learning_rate": 0.3}, reference.Maml),
    "momentum": (fedopt("sgd", 0.5, momentum=0.9), reference.Momentum),
    "adam": (fedopt("adam", 0.05), reference.Adam),
    "yogi": (fedopt("yogi", 0.05), reference.Yogi),
    "adagrad": (fedopt("adagrad", 0.05), reference.Adagrad),
}
LAYERS = [((70, 501), "f4"), ((), "f4"), ((0, 3), "f4"), ((33,), "f2"), ((5, 7), "f8")]


def follow(clients, make_reference, layers, rounds):
    rng = np.random.default_rng(0)
    weights = [rng.standard_normal(shape, "f4").astype(dtype) for shape, dtype in layers]
    references = [make_reference() for _ in layers]
    for number in range(rounds):
        updates = [
            [np.asarray(w + rng.standard_normal(w.shape, "f4") / 10, w.dtype) for w in weights]
            for _ in clients
        ]
        weightings = rng.uniform(1, 100, len(clients)).tolist()
        weightings[0] *= number % 2  # So that odd and even numbers of leaves both occur.
        weights = together(clients, updates, weightings)
        for found, followed, *sent in zip(weights, references, *updates, strict=True):
            expected = followed.round(sent, weightings)
            one_rounding = max(np.finfo(found.dtype).eps, 1e-12)
            np.testing.assert_allclose(found, expected, one_rounding, 1e-10, strict=True)


@pytest.mark.parametrize("name", SERVICES)
def test_ten_rounds_agree_with_numpy_on_whole_arrays(federation, name):
    service, make_reference = SERVICES[name]
    follow(federation(5, **service).clients(), make_reference, LAYERS, 10)


def test_the_state_of_a_model_of_several_windows_stays_in_step(federation):
    layers = [((700_001,), "f4"), ((3,), "f2"), ((900, 1001), "f4")]
    follow(federation(3, **fedopt("adam", 0.05)).clients(), reference.Adam, layers, 3)


@pytest.mark.parametrize("name", ["median", "trimmed-mean"])
def test_a_wild_site_is_outvoted_whatever_weighting_it_claims(federation, name):
    clients = federation(4, **SERVICES[name][0]).clients()
    sent = [model(1, 1, 1), model(2, 2, 2), model(3, 3, 3), model(3e38, -3e38, np.inf)]
    assert together(clients, sent, [1, 1, 1, 1e30])[0].tolist() == [2.5, 1.5, 2.5]


@pytest.mark.parametrize(
    "service", [fedopt("adam", 5.0), {"current": "maml", "meta_learning_rate": 5.0}]
)
def test_buffers_integers_and_masks_take_the_plain_mean(federation, service):
    def state(value, count):
        mask = np.float32([0, -np.inf])
        return {"w": np.float32(value), "var": np.float32(value), "n": count, "mask": mask}

    clients = federation(2, **service).clients()
    together(clients, [state(1, 10), state(1, 10)], buffers=["var"])
    result = together(clients, [state(0.25, 20), state(0.75, 40)], buffers=["var"])
    assert result.pop("w") < 0
    np.testing.assert_equal(result, {"var": 0.5, "n": 30, "mask": [0, -np.inf]})


def test_one_mark_makes_a_buffer_for_the_rest_of_the_run(federation):
    branch = federation(2, **fedopt("sgd", 5.0))
    branch.leaves[0].upload(npz(np.float32([1])))
    branch.leaves[1].client().exchange(model(1), 1, timeout=60, buffers=["layer_0"])
    assert branch.round(npz(np.float32([0.25])), npz(np.float32([0.75]))) == {"layer_0": 0.5}


def test_a_buffer_must_be_one_of_the_fields(federation):
    with pytest.raises(InvalidInput, match="'running_vra'"):
        federation(1).clients()[0].exchange({"running_var": [1.0]}, 1, buffers=["running_vra"])


@pytest.mark.parametrize(
    "service",
    [
        fedopt("adam", 0.1),
        fedopt("adam", 0.1, epsilon=0),
        fedopt("adagrad", 0.1, epsilon=0, initial_accumulator=0),
    ],
)
def test_weights_that_no_leaf_changed_do_not_move(federation, service):
    frozen = [np.random.default_rng(0).standard_normal(1000, "f4")]
    clients = federation(3, **service).clients()
    for _ in range(3):
        np.testing.assert_equal(together(clients, [frozen] * 3, [0.1, 0.7, 1 / 3]), frozen)


def test_steps_too_small_for_the_dtype_add_up(federation):
    clients = federation(1, **fedopt("sgd", 2**-13)).clients()
    weights = together(clients, [model(1, dtype="f2")])
    for _ in range(8):
        weights = together(clients, [[weights[0] + 1]])
    assert weights[0] == 1 + 2**-10


def test_a_round_without_weight_repeats_the_model_and_keeps_the_state(federation):
    clients = federation(2, **fedopt("adam", 0.1, epsilon=0)).clients()
    values(clients, 1, 1)
    w = values(clients, -1, -1)
    assert values(clients, 50, 60, weightings=[0, 0]) == w
    assert clients[0].last_result.skipped
    assert values(clients, w - 2, w - 2) == pytest.approx(0.8)
    assert (clients[0].last_result.round, clients[0].last_result.skipped) == (4, False)


def test_a_step_that_overflows_is_refused_and_keeps_the_state(federation):
    branch = federation(1, **fedopt("sgd", 4.0, momentum=0.5))
    clients = branch.clients()
    values(clients, 0)
    assert values(clients, 1) == 4
    with pytest.raises(RoundRefused, match="non_finite"):
        values(clients, 3e38)
    branch.set_run("start")
    assert values(clients, 4) == 6


@pytest.mark.parametrize(
    ("service", "named"),
    [
        ({"current": "maml"}, "meta_learning_rate"),
        ({"current": "maml", "meta_learning_rate": 0}, "meta_learning_rate"),
        ({"current": "fedopt"}, "server_optimizer"),
        (fedopt("lion", 0.1), "adagrad"),
        (fedopt("sgd", -1), "learning_rate"),
        (fedopt("adam", 0.1, momentum=0.9), "momentum"),
        (fedopt("adam", 0.1, beta_2=1), "beta_2"),
        ({"current": "trimmed-mean"}, "trim_fraction"),
        ({"current": "trimmed-mean", "trim_fraction": 0.5}, "trim_fraction"),
        ({"round_deadline_s": 5}, "min_files"),
        ({"round_deadline_s": 5, "min_files": 1}, "min_files"),
    ],
)
def test_a_missing_or_invalid_setting_is_named(federation, service, named):
    branch = federation(2, start=False)
    response = branch.http.put(f"{branch.path}/config", json={"service": branch.service | service})
    assert named in failure(response, 422)["error"]


def test_trimmed_mean_cuts_by_the_fraction_as_it_was_written():
    for hundredths in range(50):
        settings = {
            "files_per_aggregation": 1,
            "input_expiry_time_s": 1,
            "results_expiry_time_s": 1,
        }
        service = TrimmedMean(current="trimmed-mean", trim_fraction=hundredths / 100, **settings)
        rows = np.r_[np.zeros(100 - hundredths), np.ones(hundredths)][:, np.newaxis]
        assert method_for(service).operation_for("w").combine(rows, np.ones(100)) == 0
        assert service.trimmed(100) == hundredths


def test_a_trimmed_mean_that_would_cut_nothing_says_so(cli):
    name = f"study-{uuid4().hex[:8]}"
    create = "branch", "create", name, "--service=trimmed-mean", "--set=trim_fraction=0.1"
    assert "cuts nothing from a round of fewer than 10" in cli.run(*create, "--quorum=5").stderr
    assert not cli.run("branch", "configure", name, "--quorum=10").stderr
