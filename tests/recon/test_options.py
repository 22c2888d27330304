"""Each argument of `build_fed_recon` has the effect that it promises."""

import numpy as np
import pytest

from fedgrove import recon
from tests.recon.linear import CLIENTS, Linear, client, one_round, training

# With b held at 0, a step from w = 0 on (x = 2, y) moves w to 0.4 * y. The second client's next
# step, on (4, 16), is already exact. So the clients end at w = 2, 4 and 12, on 1, 2 and 1 examples.
UNEQUAL = [client(0, 5), client(0, 10, 0, 16), client(0, 30)]
UNIFORM = recon.ClientWeighting.UNIFORM


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, 22 / 4),
        ({"client_weighting": recon.ClientWeighting.NUM_EXAMPLES}, 22 / 4),
        ({"client_weighting": UNIFORM}, 18 / 3),
        ({"client_weighting": lambda metrics: metrics["num_examples"] ** 2}, 30 / 6),
        ({"client_weighting": UNIFORM, "model_aggregator_factory": recon.MedianFactory()}, 4),
        (
            {
                "client_weighting": UNIFORM,
                "model_aggregator_factory": recon.UnweightedMeanFactory(),
            },
            18 / 3,
        ),
        ({"model_aggregator_factory": recon.ClippingMeanFactory(3.0)}, 11 / 4),
        ({"server_optimizer_fn": recon.build_sgdm(0.5)}, 11 / 4),
        ({"client_optimizer_fn": recon.build_sgdm(0.0)}, 0),
    ],
)
def test_how_clients_are_combined(options, expected):
    assert one_round(UNEQUAL, **options)[0] == pytest.approx(expected)
    diverged = [client(0, np.nan), client(0, 3e38)]
    assert one_round(UNEQUAL + diverged, **options)[0] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("weighting", "expected"),
    [(None, 22 / 4), (UNIFORM, 18 / 5), (lambda metrics: metrics["num_examples"] + 1, 40 / 9)],
)
def test_a_client_with_no_query_has_no_change_and_its_usual_weight(weighting, expected):
    clients = [client(7), [], *UNEQUAL]
    assert one_round(clients, client_weighting=weighting)[0] == pytest.approx(expected)


def test_a_round_reports_who_was_clipped_and_who_diverged():
    clipping = recon.ClippingMeanFactory(3.0)
    _, metrics = one_round([*UNEQUAL, client(0, np.nan)], model_aggregator_factory=clipping)
    assert metrics["aggregator"] == {"clipped_count": 2}
    assert metrics["client_work"]["non_finite_clients"] == 1
    assert metrics["finalizer"]["total_weight"] == 4


@pytest.mark.parametrize(
    ("options", "support", "query"),
    [
        ({}, "abc", "abc"),
        ({"split_dataset": True}, "ac", "b"),
        ({"split_dataset": True, "recon_epochs": 3, "recon_steps_max": 5}, "acaca", "b"),
        ({"post_recon_epochs": 2, "post_recon_steps_max": 4, "recon_steps_max": 0}, "", "abca"),
    ],
)
def test_a_split_is_made_then_repeated_then_capped(options, support, query):
    assert recon.build_dataset_split_fn(**options)("abc") == (list(support), list(query))


def test_loss_and_metrics_are_means_over_query_examples_before_each_step():
    clients = [client(9, 9, 1, 1, 9, 9, 4, batch_size=2), client(9, 0.25)]
    _, metrics = one_round(
        clients,
        metrics_fn=lambda: [recon.root_mean_squared_error(), recon.rating_accuracy()],
        reconstruction_optimizer_fn=recon.build_sgdm(0.0),
    )
    squares = [1, 1, (0.7 * 7 - 4) ** 2, 0.25**2]  # The step on (3, 1) and (4, 1) leaves w = 0.7.
    assert metrics["client_work"]["train"] == pytest.approx(
        {
            "loss": np.mean(squares),
            "num_examples": 4,
            "rmse": np.sqrt(np.mean(squares)),
            "accuracy": 0.25,
        }
    )


def test_a_metrics_aggregator_sees_each_client():
    def worst(finalizers, zeros):
        return lambda clients: {"loss": max(finalizers["loss"](c["loss"]) for c in clients)}

    assert one_round(UNEQUAL, metrics_aggregator=worst)[1]["client_work"]["train"] == {"loss": 900}
    assert one_round(metrics_aggregator=None) == one_round()


class Shifting(recon.DistributionProcess):
    def initialize(self):
        return {"shift": np.array(1.0)}

    def next(self, state, weights):
        sent = {"w": weights["w"] + state["shift"]}
        return recon.StageOutput({"shift": state["shift"] * 2}, sent, {"shift": state["shift"]})


def test_clients_start_from_what_the_distributor_sends():
    process = training(model_distributor=Shifting())
    state, metrics = process.next(process.initialize(), [client(1, 7)])
    # From w = 1 the client moves by 0.4 * (7 - 2), and the server adds that to its own 0.
    assert process.get_model_weights(state) == {"w": pytest.approx(2)}
    assert metrics["distributor"] == {"shift": 1}
    assert process.next(state, [])[1]["distributor"] == {"shift": 2}


class Exploding(recon.WeightedAggregationFactory):
    def next(self, state, deltas, weights):
        return recon.StageOutput({"calls": np.array(1)}, {"w": np.array(np.inf)}, {})


@pytest.mark.parametrize(
    ("aggregator", "clients", "non_finite"),
    [(None, [], False), (None, [client(0, np.nan)], False), (Exploding(), CLIENTS, True)],
)
def test_a_round_without_a_usable_aggregate_changes_nothing(aggregator, clients, non_finite):
    adam = recon.build_adam(0.1)
    before, _ = (warm := training(server_optimizer_fn=adam)).next(warm.initialize(), CLIENTS)
    process = training(server_optimizer_fn=adam, model_aggregator_factory=aggregator)
    after, metrics = process.next(before, clients)
    assert metrics["finalizer"]["skipped"]
    assert metrics["finalizer"]["update_non_finite"] is non_finite
    np.testing.assert_equal(vars(after), vars(before) | {"rounds": 2})


def test_datasets_may_be_mappings_or_generators():
    clients = (({"x": x, "y": y.tolist()} for x, y in batches) for batches in CLIENTS)
    assert one_round(clients)[0] == pytest.approx(1.2)


def test_labels_in_a_column_are_not_broadcast():
    flat = client(5, 6, 8, 9, batch_size=2)
    assert one_round([[(x, y[:, None]) for x, y in flat]]) == one_round([flat])


def test_frozen_variables_stay_as_they_are():
    class Fixed(Linear):
        frozen = frozenset({"b", "version"})

        def initial_globals(self, rng):
            return super().initial_globals(rng) | {"version": np.array(7)}

    process = training(Fixed)
    state, _ = process.next(process.initialize(), CLIENTS)
    assert process.get_model_weights(state) == {"w": pytest.approx(0.4 * 5.5), "version": 7}
