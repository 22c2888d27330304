"""Loading a result: narrow dtypes, quantised models, and the layers that stay at a site."""

import numpy as np
import pytest

from fedgrove import InvalidInput, LocalStateWarning
from tests.support.federation import npz

torch = pytest.importorskip("torch", reason="the torch extra is not installed")
from torch import nn  # noqa: E402
from torch.ao import quantization  # noqa: E402

from fedgrove.torch import exchange, resume  # noqa: E402
from tests.training.torch_sites import convolution, distinct, filled, together  # noqa: E402

pytestmark = pytest.mark.filterwarnings("error::fedgrove.LocalStateWarning")


def holding(dtype):
    model = nn.Module()
    model.register_buffer("first", torch.zeros(1))
    model.register_buffer("w", torch.zeros(2).to(getattr(torch, dtype)))
    return model


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("float16", 65_520.0),
        ("float16", -70_000),
        ("bfloat16", 3.4e38),
        ("float32", 1e39),
        ("float8_e4m3fn", 480.0),
        ("float8_e4m3fn", np.inf),
        ("float8_e5m2", -70_000.0),
        ("int8", 128),
        ("uint8", -1),
        ("int32", 0.5),
        ("bool", 2),
        ("float32", 1j),
    ],
)
def test_a_value_that_the_dtype_cannot_hold_is_an_error_and_nothing_is_loaded(
    federation, dtype, value
):
    branch, model = federation(1), holding(dtype)
    branch.send(npz(first=[1.0], w=[1, value]))
    with pytest.raises(InvalidInput, match=f"'w' holds .* this model's {dtype}, so nothing"):
        resume(branch.leaves[0].client(), model)
    assert distinct(model) == {"first": 0, "w": 0}


def test_values_at_the_edge_of_a_dtype_are_loaded(federation):
    branch, model = federation(1), holding("float16")
    branch.send(npz(first=[1e-60], w=[-np.inf, 65_510]))
    assert resume(branch.leaves[0].client(), model) == 1
    assert model.w.tolist() == [-np.inf, 65_504]


def test_exchange_refuses_a_mean_that_float8_cannot_hold(federation):
    branch, model = federation(2), holding("float8_e4m3fn")
    branch.leaves[1].upload(npz(first=np.ones(1, "f4"), w=np.full(2, 2000, "f4")))
    with pytest.raises(InvalidInput, match=r"'w' holds 1000\.0"):
        exchange(branch.leaves[0].client(), model, 1)
    assert distinct(model) == {"first": 0, "w": 0}


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:.*(deprecated|reduce_range)")
class TestQuantised:
    @pytest.mark.parametrize("options", [{"only": "1"}, {"only": "trainable"}, {"keep_local": "0"}])
    def test_a_backbone_that_is_left_out_stays_as_it_is(self, federation, options):
        def build(value):
            torch.manual_seed(0)
            model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 1, bias=False))
            nn.init.constant_(model[1].weight, value)
            return quantization.quantize_dynamic(model, {"0"})

        clients, x = federation(2).clients(), torch.randn(3, 4)
        model, _ = together(clients, [build(1), build(3)], **options)
        assert resume(clients[0], fresh := build(0), **options) == 1
        assert torch.equal(model(x), build(2)(x))
        assert torch.equal(fresh(x), build(2)(x))

    def test_a_fresh_quantisation_aware_model_takes_its_observers_shapes(self, federation):
        def build(width=3):
            model = nn.Sequential(quantization.QuantStub(), nn.Linear(4, width))
            model.qconfig = quantization.get_default_qat_qconfig("x86")
            return quantization.prepare_qat(model)

        clients, trained = federation(1).clients(), build()
        assert resume(clients[0], trained) == 0
        trained(torch.randn(8, 4))  # This resizes buffers that `resume` has just read.
        together(clients, [trained])
        fresh = build()
        assert resume(clients[0], fresh) == 1
        torch.testing.assert_close(fresh.state_dict(), trained.state_dict(), rtol=0, atol=0)
        with pytest.raises(InvalidInput, match=r"'1.weight' is shape \(3, 4\) there"):
            resume(clients[0], build(width=2))


@pytest.mark.parametrize("options", [{"only": "0"}, {"keep_local": nn.BatchNorm2d}])
def test_a_site_is_told_when_its_local_layers_restart(federation, options):
    branch = federation(1)
    (client,), model = branch.clients(), convolution(1)
    assert resume(client, model, **options) == 0
    together([client], [model], **options)
    assert resume(client, model, **options) == 1  # This module still has its own.
    with pytest.warns(LocalStateWarning, match="initial values: '1.weight'.*local_file") as caught:
        assert resume(*branch.clients(), convolution(0), **options) == 1
    assert caught[0].filename == __file__
    assert resume(*branch.clients(), convolution(0), restored=True, **options) == 1


def test_a_local_file_brings_the_local_layers_back(federation, tmp_path):
    branch, path = federation(2), tmp_path / "state" / "local.pt"
    clients, models = branch.clients(), [convolution(0).bfloat16(), convolution(0).bfloat16()]
    options = {"keep_local": nn.BatchNorm2d}
    resume(clients[0], models[0], local_file=path, **options)
    for values in [(1, 1), (3, 5)]:
        together(clients, list(map(filled, models, values, strict=True)), **options)
    restarted = convolution(0).bfloat16()
    assert resume(branch.leaves[0].client(), restarted, local_file=path, **options) == 2
    assert distinct(restarted) == {n: 4 if n.startswith("0") else 3 for n in distinct(restarted)}
    assert list(path.parent.iterdir()) == [path]


def test_a_local_file_from_elsewhere_is_not_loaded(federation, tmp_path):
    branch, path = federation(2, files_per_aggregation=1), tmp_path / "local.pt"
    (client, other), options = branch.clients(), {"only": "0", "local_file": path}
    together([client], [convolution(1)], **options)
    with pytest.raises(InvalidInput, match="another leaf's layers"):
        resume(other, convolution(0), **options)
    changed = convolution(0).append(nn.Linear(1, 1))
    with pytest.raises(InvalidInput, match=r"local.pt is of another model"):
        resume(client, changed, **options)
    assert not changed[0].weight.any()

    branch.set_run("stop")
    branch.set_run("start")
    assert resume(client, model := convolution(0), **options) == 0
    assert set(distinct(model).values()) == {0}
    assert other.latest() is None
    together([other], [convolution(2)], only="0")
    with pytest.warns(LocalStateWarning, match="holds none from this run"):
        assert resume(client, model, **options) == 1
    assert distinct(model)["1.weight"] == 0


@pytest.mark.parametrize("content", [b"", b"precious", b"PK\x03\x04cut short", {"epoch": 3}])
def test_a_file_that_is_not_a_local_file_is_named_and_spared(federation, tmp_path, content):
    path = tmp_path / "model.pt"
    path.write_bytes(content) if isinstance(content, bytes) else torch.save(content, path)
    before = path.read_bytes()
    with pytest.raises(InvalidInput, match="did not write it"):
        resume(*federation(1).clients(), convolution(0), only="0", local_file=path)
    assert path.read_bytes() == before


def test_exchange_spares_a_file_that_is_not_a_local_file(federation, tmp_path):
    torch.save({"epoch": 3}, path := tmp_path / "model.pt")
    with pytest.raises(InvalidInput, match="did not write it"):
        exchange(*federation(1).clients(), convolution(0), 1, only="0", local_file=path)
    assert torch.load(path) == {"epoch": 3}


def test_a_kept_layer_is_saved_and_may_differ_between_sites_even_while_frozen(federation, tmp_path):
    branch, models = federation(2), [convolution(1), convolution(1)]
    clients, options = branch.clients(), {"keep_local": "0"}
    for value, (client, model) in enumerate(zip(clients, models, strict=True), 5):
        filled(model[0], value).requires_grad_(False)
        resume(client, model, local_file=tmp_path / f"{value}.pt", **options)
    together(clients, models, **options)
    restarted = convolution(0).requires_grad_(False)
    with pytest.warns(LocalStateWarning, match=r"'0.weight'"):
        resume(branch.leaves[0].client(), restarted, **options)
    resume(branch.leaves[0].client(), restarted, local_file=tmp_path / "5.pt", **options)
    assert distinct(restarted)["0.weight"] == 5
