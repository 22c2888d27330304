"""The same client step at real leaves, against a `fedopt` branch."""

import numpy as np
import pytest

from fedgrove import APIConfig, StaleUpdateWarning, recon
from tests.recon.linear import CLIENTS, Linear, client, training
from tests.recon.ratings import factorization, run, users
from tests.support.federation import in_parallel, npz
from tests.support.network import Front
lazy from fedgrove.recon.pytorch import TorchModel

SGD = recon.build_sgdm(1.0)
USERS = users(3)


@pytest.fixture
def branch(federation):
    def make(leaves, optimizer=SGD, **service):
        settings = optimizer.model_dump()
        return federation(leaves, current="fedopt", server_optimizer=settings, **service)

    return make


def join(connection, model_fn=Linear, **options):
    options = {"loss_fn": recon.MeanSquaredError, "timeout": 60} | options
    return recon.join_fed_recon(connection, model_fn, **options)


def join_all(connections, model_fn=Linear, **options):
    def at(connection, index):
        return join(connection, model_fn, client_index=index, **options)

    return in_parallel(at, connections, range(len(connections)))


def train(leaves, datasets):
    return in_parallel(lambda leaf, dataset: leaf.next(dataset, timeout=60), leaves, datasets)


def test_three_rounds_with_every_default(branch, linear_fn):
    leaves = join_all(branch(2).clients(), linear_fn)
    for w, loss in [(1.2, 9.36), (1.8048, 2.646144), (2.1096192, 0.94071715)]:
        losses = [each["client_work"]["train"]["loss"] for each in train(leaves, CLIENTS)]
        assert np.mean(losses) == pytest.approx(loss)
        assert leaves[0].get_model_weights() == {"w": pytest.approx(w)}
    assert leaves[1].rounds == 3


@pytest.mark.parametrize(
    "options",
    [
        {"server_optimizer_fn": SGD},
        {"server_optimizer_fn": recon.build_adam(0.05)},
        {
            "server_optimizer_fn": recon.build_adagrad(0.05, 0, epsilon=0),
            "client_weighting": lambda metrics: metrics["num_examples"] ** 0.5,
        },
        {
            "server_optimizer_fn": recon.build_yogi(0.05),
            "client_optimizer_fn": recon.build_adam(0.01),
            "dataset_split_fn": recon.build_dataset_split_fn(2, 5, 2),
            "client_weighting": recon.ClientWeighting.UNIFORM,
            "model_aggregator_factory": recon.UnweightedMeanFactory(),
            "model_distributor": recon.build_broadcast_process(),
        },
    ],
)
def test_five_rounds_give_the_globals_of_the_simulation(branch, options):
    datasets = [*USERS, USERS[0][:1], []]
    process = training(factorization, **options)
    start = process.initialize(seed=7)
    expected = process.get_model_weights(run(process, datasets, 5, start))
    connections = branch(5, options["server_optimizer_fn"]).clients()
    leaves = join_all(connections, factorization, seed=7, **options)
    for _ in range(5):
        train(leaves, datasets)
    for name, found in leaves[-1].get_model_weights().items():
        assert np.abs(found - start.global_model_weights[name]).max() > 1e-3
        np.testing.assert_array_max_ulp(found, expected[name], 1)


def test_pytorch_leaves_in_threads_draw_the_random_numbers_of_the_simulation(branch, torch):

    def model_fn():
        layers = torch.nn.Linear(3, 8), torch.nn.Dropout(0.3), torch.nn.Linear(8, 1)
        return TorchModel(torch.nn.Sequential(*layers), local_names=["2"])

    inputs = np.random.default_rng(0).standard_normal((3, 64, 3), "f4")
    datasets = [recon.in_batches(x, x[:, 0], 8) for x in inputs]
    expected = run(training(model_fn), datasets, 5).global_model_weights
    leaves = join_all(branch(3).clients(), model_fn)
    for _ in range(5):
        train(leaves, datasets)
    for name, found in leaves[0].get_model_weights().items():
        np.testing.assert_allclose(found, expected[name], atol=1e-6)


class Watched(recon.MatrixFactorization):
    """Notes every value that the locals take."""

    seen = set()  # noqa: RUF012

    def gradients(self, weights, batch, loss, names):
        self.seen.update(weights["user_factors"].tolist(), [float(weights["user_bias"])])
        return super().gradients(weights, batch, loss, names)


def test_the_bytes_that_leave_a_site_hold_no_locals_and_no_records(stack, branch):
    with Front(stack.access.url) as front:
        (connection,) = branch(1).clients(api_config=APIConfig(front.url))
        leaf = join(connection, lambda: Watched(30, 4, biases=True, offset=3.0))
        for _ in range(2):
            leaf.next(USERS[0], timeout=60)
    wire = bytes(front.sent)
    assert wire.count(b"/file/upload") == 3
    assert leaf.get_model_weights()["item_factors"].tobytes() in wire  # The search can find values.
    assert b"user_" not in wire
    private = (Watched.seen - {0}) | {float(y) for batch in USERS[0] for y in batch.y}
    assert len(private) > 30
    for value in private:
        for spelling in (np.float32(value).tobytes(), np.float64(value).tobytes()):
            assert spelling not in wire
        assert f"{value:.9f}"[:8].encode() not in wire


@pytest.mark.parametrize(
    ("dataset", "diverged"), [([], 0), (client(7), 0), (client(0, np.nan), 1), (client(0, 3e38), 1)]
)
def test_a_leaf_with_nothing_to_add_sends_the_globals_with_no_weight(branch, dataset, diverged):
    connections, sent = branch(3).clients(), []
    leaves = join_all(connections, initial_weights={"w": 1.5})
    exchange = connections[0].exchange

    def noted(weights, weighting, **options):
        sent.append((weights, weighting))
        return exchange(weights, weighting, **options)

    connections[0].exchange = noted
    metrics, *_ = train(leaves, [dataset, [], client(1.5, 8)])
    assert sent == [({"w": 1.5}, 0)]
    assert metrics["client_work"]["non_finite_clients"] == diverged
    assert metrics["finalizer"]["skipped"]
    metrics, *_ = train(leaves, [dataset, client(1.5, 8), client(1.5, 8)])
    assert not metrics["finalizer"]["skipped"]
    assert leaves[0].get_model_weights() == {"w": pytest.approx(1.5 + 0.4 * 5)}


def test_a_leaf_that_restarts_carries_on_as_if_it_had_not(branch):
    federation = branch(3, adam := recon.build_adam(0.05))
    leaves = join_all(federation.clients(), factorization)
    train(leaves, USERS)
    leaves[1] = join(federation.leaves[1].client(), factorization, client_index=1)
    assert leaves[1].rounds == 1
    train(leaves, USERS)
    expected = run(training(factorization, server_optimizer_fn=adam), USERS, 2)
    for name, found in leaves[1].get_model_weights().items():
        np.testing.assert_array_max_ulp(found, expected.global_model_weights[name], 1)


def test_leaves_get_the_model_back_after_its_result_is_deleted(branch, operator):
    federation = branch(2)
    join_all(federation.clients())
    last = federation.send(*[npz(w=np.float32(1.2))] * 2)
    operator.delete_result(federation.id, last["aggregation_id"])
    leaves = join_all(federation.clients())
    train(leaves, CLIENTS)
    assert leaves[0].get_model_weights() == {"w": pytest.approx(1.8048)}


def test_a_straggler_is_left_out_and_catches_up(branch):
    connections = branch(3, files_per_aggregation=2).clients()
    leaves = join_all(connections[:2])
    slow = join(connections[2])
    train(leaves, CLIENTS)
    with pytest.warns(StaleUpdateWarning):
        assert slow.next(client(0, 100), timeout=60)["finalizer"]["stale"]
    assert (slow.rounds, slow.get_model_weights()) == (1, {"w": pytest.approx(1.2)})


def test_frozen_globals_travel_unchanged_and_a_leaf_scores_itself(branch):
    class Versioned(Linear):
        frozen = frozenset({"version", "scale"})

        def initial_globals(self, rng):
            return super().initial_globals(rng) | {"version": np.array(7), "scale": np.float32(0.1)}

    (leaf,) = join_all(branch(1, recon.build_adam(0.5)).clients(), Versioned)
    assert leaf.evaluate(client(0, 5))["client_work"]["eval"] == {"loss": 25, "num_examples": 1}
    leaf.next(client(0, 5), timeout=60)
    assert leaf.get_model_weights() == pytest.approx({"w": 0.5, "version": 7, "scale": 0.1}, 1e-5)


class Quantising(recon.DistributionProcess):
    def next(self, state, weights):
        return recon.StageOutput(state, {k: v.round(2) for k, v in weights.items()}, {})


@pytest.mark.parametrize(
    ("argument", "value"),
    [
        ("model_distributor", Quantising()),
        ("model_aggregator_factory", recon.ClippingMeanFactory(1.0)),
        ("model_aggregator_factory", recon.MedianFactory()),
        ("metrics_aggregator", lambda finalizers, zeros: dict),
        ("server_optimizer_fn", recon.build_sgdm(0.5)),
        ("server_optimizer_fn", recon.build_adam(1.0)),
    ],
)
def test_what_only_a_simulation_can_do_is_refused_by_name(branch, argument, value):
    federation = branch(1)
    with pytest.raises(ValueError, match=f"^{argument} "):
        join(federation.clients()[0], **{argument: value})
    assert not federation.get("/aggregations")


def test_another_service_or_another_model_is_refused(federation, branch):
    with pytest.raises(ValueError, match="must be 'fedopt', found 'average'"):
        join(federation(1).clients()[0])
    (connection,) = branch(1).clients()
    join(connection)
    with pytest.raises(ValueError, match=r"the run's result must be.*item_factors.*found \['w'\]"):
        join(connection, factorization)
