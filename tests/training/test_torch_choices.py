"""`only` and `keep_local`: what leaves the site, and the slips that are refused."""

import pytest

from fedgrove import InvalidInput
from tests.support.federation import in_parallel

torch = pytest.importorskip("torch", reason="the torch extra is not installed")
from torch import nn  # noqa: E402

from fedgrove.torch import exchange, resume  # noqa: E402
from tests.training.torch_sites import distinct, filled, together  # noqa: E402


def network(value=0):
    layers = {
        "conv": nn.Conv2d(1, 2, 1),
        "bn1": nn.BatchNorm2d(2),
        "bn2": nn.BatchNorm2d(2),
        "shortcut": nn.Sequential(nn.BatchNorm2d(2), nn.ReLU()),
        "head": nn.Sequential(nn.BatchNorm1d(2), nn.Linear(2, 2)),
    }
    return filled(nn.ModuleDict(layers), value)


def layers_sent(client):
    return {name.rpartition(".")[0] for name in client.latest()}


@pytest.mark.parametrize(
    ("keep", "sent"),
    [
        (lambda _: nn.BatchNorm2d, "conv head.0 head.1"),
        (lambda _: (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d), "conv head.1"),
        (lambda _: nn.BatchNorm1d | nn.BatchNorm2d, "conv head.1"),
        (lambda model: model.head, "conv bn1 bn2 shortcut.0"),
        (lambda model: model.shortcut.modules(), "conv bn1 bn2 head.0 head.1"),
        (lambda model: ["bn1", model.bn2], "conv shortcut.0 head.0 head.1"),
        (lambda _: ["h*", nn.BatchNorm2d], "conv"),
        (lambda _: lambda name, _: "conv" not in name, "conv"),
    ],
)
def test_keep_local_takes_types_modules_names_patterns_and_functions(federation, keep, sent):
    branch, model = federation(2), network(1)
    client, other = branch.clients()
    assert resume(client, model, keep_local=keep(model)) == 0
    peer = network(3)
    in_parallel(
        lambda c, m: exchange(c, m, 1, keep_local=keep(m), timeout=60),
        [client, other],
        [model, peer],
    )
    assert layers_sent(client) == set(sent.split())
    assert distinct(model) == {
        name: 2 if name in client.latest() else 1 for name in distinct(model)
    }


def test_a_synchronised_batch_norm_counts_as_the_one_that_it_replaced(federation):
    plain, converted = network(1), network(3)
    del plain["head"], converted["head"]
    converted = nn.SyncBatchNorm.convert_sync_batchnorm(converted)
    together(clients := federation(2).clients(), [plain, converted], keep_local=nn.BatchNorm2d)
    assert layers_sent(clients[0]) == {"conv"}


def test_keeping_one_name_of_a_tie_keeps_the_tensor(federation):
    model = nn.Sequential(nn.Linear(2, 5), nn.Embedding(5, 2))
    model[0].weight = model[1].weight
    together(clients := federation(1).clients(), [model], keep_local=nn.Embedding)
    assert set(clients[0].latest()) == {"0.bias"}


def test_trainable_shares_trained_layers_and_statistics_that_can_move(federation):
    model = network().requires_grad_(False)
    model.head.requires_grad_()
    model.conv.register_buffer("table", torch.ones(3))
    model.head[1].register_buffer("scale", torch.ones(3))
    together(clients := federation(1).clients(), [model.eval()], only="trainable")
    moving = ("running_mean", "running_var", "num_batches_tracked")
    expected = {n for n in model.state_dict() if n.startswith("head") or n.endswith(moving)}
    assert set(clients[0].latest()) == expected


def test_a_frozen_batch_norm_in_train_mode_is_right_in_the_runs_model(federation):
    def build():
        torch.manual_seed(0)
        return nn.Sequential(nn.BatchNorm1d(2).requires_grad_(False), nn.Linear(2, 2))

    clients, models, x = federation(2).clients(), [build(), build()], torch.randn(8, 2)
    for shift, model in enumerate(models, 5):
        model(x + shift)
    together(clients, models, only="trainable")
    resume(clients[0], fresh := build(), only="trainable")
    assert all(torch.equal(fresh.eval()(x), model.eval()(x)) for model in models)


@pytest.mark.parametrize("only", ["trainable", "head*"])
def test_an_unshared_buffer_that_changes_is_an_error_until_it_is_named(federation, only):
    (client,), model = federation(1).clients(), network().requires_grad_(False)
    model.head.requires_grad_()
    model.conv.register_buffer("codebook", torch.ones(3))
    resume(client, model, only=only)
    together([client], [model], only=only)
    model.conv.codebook += 1
    with pytest.raises(InvalidInput, match=r"changes buffers .*: 'conv.codebook'\. "):
        together([client], [model], only=only)
    together([client], [model], only=only, keep_local="conv.codebook")
    assert client.last_result.round == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"only": "conv*"}, r"being trained: 'bn1.weight', .*\"trainable\".*`keep_local`"),
        (
            {"only": ["conv", "bn*", "head"]},
            "being trained: 'shortcut.0.weight', 'shortcut.0.bias'",
        ),
        ({"only": "conv*", "keep_local": nn.BatchNorm2d}, "being trained: 'head.0.weight'"),
        ({"only": lambda name, _: "norm" not in name}, "excludes nothing.*keep_local=.*nn.Batch"),
        ({"only": lambda name, _: "bn" not in name}, "would leave it: 'shortcut.0.running_mean'"),
        ({"keep_local": "bn*"}, "would leave it: 'shortcut.0.running_mean'"),
        ({"keep_local": "*norm*"}, r"`keep_local` has '\*norm\*', which matches no name"),
        ({"keep_local": nn.LayerNorm}, "LayerNorm, which matches no tensor.*'BatchNorm2d'"),
        ({"keep_local": nn.ReLU}, "ReLU, which matches no tensor"),
        ({"keep_local": nn.Linear(1, 1)}, "this Linear, which matches no tensor"),
        ({"keep_local": lambda *_: False}, "would keep nothing"),
        ({"keep_local": []}, "would keep nothing"),
        ({"keep_local": "*"}, "nothing to send"),
        ({"keep_local": True}, "takes names, not a bool"),
        ({"keep_local": "head", "local_file": "a.safetensors"}, r"end 'a.safetensors' in \.pt"),
    ],
)
def test_a_slip_is_refused_by_both_calls_before_anything_is_sent(
    federation, tmp_path, options, message
):
    (client,) = federation(1).clients(log=(log := tmp_path / "sent.jsonl"))
    with pytest.raises(InvalidInput, match=message):
        resume(client, network(), **options)
    with pytest.raises(InvalidInput, match=message):
        exchange(client, network(), 1, **options)
    assert not log.exists() or not log.read_text()


@pytest.mark.parametrize(
    "options",
    [
        {"only": "conv"},
        {"only": ["conv.weight", "conv.bias"]},
        {"only": nn.Conv2d},
        {"only": "conv*", "keep_local": [nn.BatchNorm2d, "head"]},
        {"only": "trainable", "keep_local": [nn.BatchNorm2d, "head"]},
    ],
)
def test_leaving_trained_tensors_out_can_be_meant(federation, options):
    together(clients := federation(1).clients(), [network()], **options)
    assert layers_sent(clients[0]) == {"conv"}


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (network().state_dict(), {"only": "trainable"}, "does not say what is being trained"),
        (network().state_dict(), {"keep_local": nn.BatchNorm2d}, "does not say which layer"),
        (network().requires_grad_(False), {"only": "trainable"}, "none requires a gradient"),
    ],
)
def test_a_choice_that_the_model_cannot_answer_is_named(federation, model, options, message):
    with pytest.raises(InvalidInput, match=message):
        together(federation(1).clients(), [model], **options)


@pytest.mark.parametrize("options", [{"keep_local": "head"}, {"only": nn.BatchNorm2d | nn.Conv2d}])
def test_what_resume_kept_local_is_not_sent_by_an_exchange_that_forgets_it(federation, options):
    (client,), model = federation(1).clients(), network()
    resume(client, model, **options)
    with pytest.raises(InvalidInput, match=r"`resume` kept 'head.0.weight'"):
        together([client], [model])
    assert client.latest() is None


def test_fedbn_by_name_is_refused_on_a_resnet_and_keeping_a_whole_stage_is_not(federation):
    model = pytest.importorskip("torchvision.models").resnet18()
    (client,) = federation(1).clients()
    with pytest.raises(InvalidInput, match="excludes nothing"):
        resume(client, model, only=lambda name, _: "norm" not in name)
    for options in (
        {"only": lambda name, _: "bn" not in name and "fc" not in name},
        {"keep_local": ["*bn*", "fc"]},
    ):
        with pytest.raises(InvalidInput, match=r"leave it: 'layer2.0.downsample.1.running_mean'"):
            resume(client, model, **options)
    for options in (
        {"only": lambda name, _: "layer4" not in name},
        {"only": lambda _, tensor: tensor.requires_grad},
        {"only": lambda _, tensor: tensor.is_floating_point()},
        {"keep_local": "layer[24].*"},
        {"keep_local": ["*bn*", "*downsample.1"]},
    ):
        assert resume(client, model, **options) == 0


def test_fedbn_by_name_is_refused_when_it_does_exclude_something(federation):
    models, (client,) = pytest.importorskip("torchvision.models"), federation(1).clients()
    model = models.resnet18()
    model.norm = nn.LayerNorm(2)
    grouped = models.resnet18(norm_layer=lambda size: nn.GroupNorm(2, size))
    for sent, options in (
        (model, {"only": lambda name, _: "norm" not in name}),
        (model, {"keep_local": lambda name, _: "norm" in name}),
        (grouped, {"keep_local": "*bn*"}),
        (model.state_dict(), {"keep_local": "*bn*"}),
    ):
        with pytest.raises(InvalidInput, match="would leave it"):
            exchange(client, sent, 1, **options)
    with pytest.raises(InvalidInput, match=r"keep_local=\(nn.BatchNorm1d, nn.BatchNorm2d\)"):
        exchange(client, network(), 1, only=lambda name, _: "norm" not in name)
    with pytest.raises(InvalidInput, match="function in `keep_local` matches no tensor"):
        exchange(client, network(), 1, keep_local=["head", lambda name, _: "norm" in name])


def test_a_copy_or_a_state_dict_is_bound_by_what_resume_kept(federation, tmp_path):
    (client,), model = federation(1).clients(), network()
    resume(client, model, keep_local="head", local_file=tmp_path / "local.pt")
    for sent in (model.state_dict(), network()):
        with pytest.raises(InvalidInput, match="`resume` kept"):
            exchange(client, sent, 1)
    exchange(client, model.state_dict(), 1, keep_local="head")
    assert "head.1.weight" in torch.load(tmp_path / "local.pt")["state"]


def test_a_layer_that_is_frozen_after_resume_is_not_dropped(federation):
    (client,), model = federation(1).clients(), network()
    resume(client, model, only="trainable")
    model.conv.requires_grad_(False)
    with pytest.raises(InvalidInput, match=r"took 'conv.weight'.*all that are ever trained"):
        exchange(client, model, 1, only="trainable")


def test_a_function_that_picks_an_adapter_and_misses_its_head(federation):
    model = nn.ModuleDict({"lora_A": nn.Linear(1, 1), "head": nn.Linear(1, 1)})
    with pytest.raises(InvalidInput, match=r"being trained: 'head.weight'"):
        exchange(*federation(1).clients(), model, 1, only=lambda name, _: "lora_" in name)


def test_a_sites_class_weights_are_not_trainable_and_a_cast_is_no_change(federation):
    (client,), model = federation(1).clients(), nn.Linear(1, 2)
    model.loss = nn.CrossEntropyLoss(torch.tensor([0.1, 0.9]))
    resume(client, model, only="trainable")
    exchange(client, model.bfloat16(), 1, only="trainable")
    assert set(client.latest()) == {"weight", "bias"}
