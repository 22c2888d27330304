import subprocess
import sys
import threading

import numpy as np
import pytest

from fedgrove import recon
from tests.recon.linear import training
from tests.recon.ratings import FACTORS, ITEMS, factorization, run, users

torch = pytest.importorskip("torch", reason="the torch extra is not installed")
from fedgrove.recon.pytorch import TorchLoss, TorchModel  # noqa: E402

nn = torch.nn


class Factorization(nn.Module):
    def __init__(self):
        super().__init__()
        self.item_factors = nn.Parameter(torch.zeros(ITEMS, FACTORS))
        self.item_bias = nn.Parameter(torch.zeros(ITEMS))
        self.user_factors = nn.Parameter(torch.zeros(FACTORS))
        self.user_bias = nn.Parameter(torch.zeros(()))

    def forward(self, x):
        rating = self.item_factors[x] @ self.user_factors + self.item_bias[x] + self.user_bias + 3
        return rating[:, None]


def classifier():
    layers = nn.Linear(3, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.2), nn.Linear(8, 2)
    return TorchModel(nn.Sequential(*layers), local_names=["4"])


def loaders():
    generator = torch.Generator().manual_seed(0)
    inputs = torch.randn(3, 64, 3, generator=generator)
    datasets = [torch.utils.data.TensorDataset(x, (x[:, 0] > 0).long()) for x in inputs]
    return [torch.utils.data.DataLoader(data, 8, shuffle=True) for data in datasets]


def classification():
    return training(
        classifier,
        loss_fn=lambda: TorchLoss(nn.CrossEntropyLoss()),
        reconstruction_optimizer_fn=recon.build_sgdm(0.5),
        client_optimizer_fn=recon.build_sgdm(0.5),
    )


@pytest.mark.parametrize("loss_fn", [recon.MeanSquaredError, lambda: TorchLoss(nn.MSELoss())])
def test_a_factorisation_trains_as_the_numpy_one_does(loss_fn):
    options = {"client_optimizer_fn": recon.build_sgdm(0.1, 0.5)}
    start = factorization(initial_scale=0.5).initial_globals(np.random.default_rng(0))
    in_numpy = training(lambda: factorization(initial_scale=0), **options)
    in_torch = training(
        lambda: TorchModel(Factorization(), ["user_factors", "user_bias"]),
        loss_fn=loss_fn,
        **options,
    )
    expected, found = (
        run(process, users(4), 3, process.set_model_weights(process.initialize(), start))
        for process in (in_numpy, in_torch)
    )
    for name, value in expected.global_model_weights.items():
        assert not np.allclose(value, start[name])
        np.testing.assert_allclose(found.global_model_weights[name], value, atol=1e-6)


def test_a_network_with_a_personal_head_learns_and_keeps_its_buffers():
    process, clients = classification(), loaders()
    start = process.initialize()
    state = run(process, clients, 12, start)
    first, last = (process.next(s, clients).metrics["client_work"]["train"] for s in (start, state))
    assert last["loss"] < 0.8 * first["loss"]
    weights = process.get_model_weights(state)
    assert not any(name.startswith("4.") for name in weights)
    assert not weights["1.running_mean"].any()


def test_a_new_user_is_served_with_the_statistics_that_evaluation_uses():
    def model_fn():
        return TorchModel(nn.Sequential(nn.BatchNorm1d(1), nn.Linear(1, 1)), ["1.bias"])

    x, y = np.float32([[50], [60], [70]]), np.float32([[1], [2], [3]])
    options = {"loss_fn": recon.MeanSquaredError, "dataset_split_fn": lambda b: (b * 30, b)}
    evaluation = recon.build_fed_recon_eval(model_fn, **options)
    state = evaluation.initialize()
    weights = evaluation.get_model_weights(state)
    loss = evaluation.next(state, [[(x, y)]]).metrics["client_work"]["eval"]["loss"]
    user = recon.reconstruct(model_fn, weights, [(x, y)], **options)
    assert np.square(user.predict(x) - y).mean() == pytest.approx(loss, abs=0.02)
    assert not weights["0.running_mean"].any()


def test_the_seed_governs_initialisers_and_dropout_and_spares_the_global_generator():
    process = classification()
    before = torch.get_rng_state()
    first, again, other = (
        run(process, loaders(), 1, process.initialize(seed)).global_model_weights["0.weight"]
        for seed in (1, 1, 2)
    )
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    ("local_names", "global_names", "message"),
    [
        (["bais"], None, r"among \['weight', 'bias'\], found 'bais'"),
        (["bias"], ["weight", "bias"], "overlap"),
        (["bias"], [], r"cover.*\['weight'\]"),
    ],
)
def test_names_must_divide_the_module(local_names, global_names, message):
    with pytest.raises(ValueError, match=message):
        TorchModel(nn.Linear(1, 1), local_names, global_names)


def test_a_tensor_tied_to_a_local_is_local():
    module = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    module[1].weight = module[0].weight
    assert list(TorchModel(module, ["1"]).initial_globals(None)) == ["0.bias"]


def test_one_module_in_new_wrappers_is_the_same_model():
    module = nn.Linear(1, 1)
    with pytest.raises(ValueError, match="a new model on each call"):
        training(lambda: TorchModel(module, ["bias"]))


def test_building_a_process_draws_none_of_another_threads_random_numbers():
    def model_fn():
        return TorchModel(nn.Linear(2, 1), ["bias"])

    def meddled_with():
        if meddlers:
            meddlers[0].start()
            meddlers.pop().join(0.5)  # It has to wait for its turn.
        return model_fn()

    meddlers, meddler = [], threading.Thread(target=training, args=[model_fn])
    process = training(meddled_with)
    expected = process.initialize().global_model_weights["weight"]
    meddlers.append(meddler)
    np.testing.assert_array_equal(process.initialize().global_model_weights["weight"], expected)
    meddler.join()


def test_a_summed_loss_is_refused_as_it_would_be_reported_as_a_mean():
    with pytest.raises(ValueError, match="reduction must be 'mean', found 'sum'"):
        TorchLoss(nn.MSELoss(reduction="sum"))


def test_labels_are_paired_with_predictions_only_where_that_is_unambiguous():
    loss, table = TorchLoss(nn.MSELoss()), np.arange(6.0).reshape(2, 3)
    assert loss.value(table, table[:, None, :] + 1) == 1
    with pytest.raises(ValueError, match="labels' shape"):
        loss.value(table, table.T)


def test_the_package_itself_does_not_import_torch():
    code = "import sys, fedgrove.recon; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], timeout=60).returncode == 0
