"""`fedgrove.torch`, through the platform."""

import copy

import pytest

from fedgrove import InvalidInput
from tests.training.sites import fedopt

torch = pytest.importorskip("torch", reason="the torch extra is not installed")
from fedgrove.torch import exchange, resume  # noqa: E402
from tests.training.torch_sites import convolution, distinct, filled, together  # noqa: E402

nn = torch.nn


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_a_module_is_loaded_in_place(federation):
    models = [nn.Sequential(nn.Conv2d(2, 3, 2), nn.BatchNorm2d(3)) for _ in range(2)]
    models[1].to(memory_format=torch.channels_last)
    for batches, model in zip((4, 8), models, strict=True):
        for _ in range(batches):
            model(torch.randn(5, 2, 4, 4))
    first, second = (copy.deepcopy(model.state_dict()) for model in models)
    expected = {k: ((v.double() + 3 * second[k].double()) / 4).to(v) for k, v in first.items()}
    weight = models[0][0].weight
    assert together(federation(2).clients(), models, [1, 3]) == models
    for model in models:
        torch.testing.assert_close(model.state_dict(), expected, rtol=0, atol=0)
    assert models[0][0].weight is weight
    assert weight.requires_grad


def test_a_state_dict_comes_back_new_and_loads_strictly(federation):
    sent = [convolution(2).state_dict(), convolution(4).state_dict()]
    result, _ = together(federation(2).clients(), sent)
    assert set(distinct(sent[0]).values()) == {2}
    assert list(result) == list(sent[0])
    assert result._metadata == sent[0]._metadata
    (model := convolution(0)).load_state_dict(result, strict=True)
    torch.testing.assert_close(model.state_dict(), convolution(3).state_dict())


@pytest.mark.parametrize("as_state_dict", [False, True])
def test_buffers_are_averaged_and_never_stepped(federation, as_state_dict):
    def build(value):
        model = nn.BatchNorm1d(2)
        model.register_buffer("scale", torch.zeros(2))
        return filled(model, value).state_dict() if as_state_dict else filled(model, value)

    clients = federation(2, **fedopt("sgd", 3.0)).clients()
    options = {"buffers": "scale"} if as_state_dict else {}
    together(clients, [build(4), build(4)], **options)
    result, _ = together(clients, [build(1), build(3)], **options)
    buffers = dict.fromkeys(["running_mean", "running_var", "num_batches_tracked", "scale"], 2)
    assert distinct(result) == {"weight": -2, "bias": -2} | buffers


@pytest.mark.parametrize(
    "dtype", ["bfloat16", "float16", "float64", "float8_e4m3fn", "complex64", "int8"]
)
def test_a_tensor_keeps_its_dtype(federation, dtype):
    def state(*values):
        return {"w": torch.tensor(values).to(getattr(torch, dtype))}

    result, _ = together(federation(2).clients(), [state(1, -8), state(3, -4)])
    torch.testing.assert_close(result, state(2, -6), rtol=0, atol=0)


def test_bfloat16_keeps_its_range_and_mixes_with_float32(federation):
    values = torch.tensor([3e38, 1e-38, -torch.inf, 1 / 3]).bfloat16()
    narrow, wide = together(federation(2).clients(), [{"w": values}, {"w": values.float()}])
    assert torch.equal(narrow["w"], values)
    assert wide["w"].dtype == torch.float32


def test_changes_too_small_for_bfloat16_add_up(federation):
    """One site in four moves a weight by its smallest step, round after round."""
    clients = federation(2, **fedopt("sgd", 0.5)).clients()
    states = together(clients, [{"w": torch.ones(1).bfloat16()}] * 2)
    for _ in range(6):
        states[0]["w"].fill_(1 + 2**-7)
        states = together(clients, states, [1, 3])
    assert states[1]["w"].item() == 1 + 2**-7


def test_rounding_to_bfloat16_is_not_taken_for_a_gradient(federation):
    clients = federation(2, **fedopt("adam", 0.1)).clients()
    start = together(clients, [{"w": torch.randn(100).bfloat16()} for _ in clients])
    torch.testing.assert_close(together(clients, start), start, rtol=0, atol=0)


@pytest.mark.parametrize("as_state_dict", [False, True])
def test_tied_weights_are_sent_once_and_stay_tied(federation, as_state_dict):
    def build(value):
        model = nn.ModuleDict({"embed": nn.Embedding(5, 2), "head": nn.Linear(2, 5)})
        model.head.weight = model.embed.weight
        return filled(model, value).state_dict() if as_state_dict else filled(model, value)

    clients = federation(2).clients()
    result, _ = together(clients, [build(1), build(3)], only="head")
    assert set(clients[0].latest()) == {"embed.weight", "head.bias"}
    state = result if as_state_dict else result.state_dict()
    assert distinct(state) == {"embed.weight": 2, "head.weight": 2, "head.bias": 2}
    assert state["embed.weight"].data_ptr() == state["head.weight"].data_ptr()


def test_a_tensor_that_is_kept_back_does_not_leave_under_a_tied_name(federation):
    weight, (client,) = torch.ones(2), federation(1).clients()
    with pytest.raises(InvalidInput, match="keeps 'embed' at the site, but it is tied to 'head'"):
        exchange(client, {"embed": weight, "head": weight}, 1, only=lambda n, _: n != "embed")


def test_views_of_one_storage_are_not_taken_for_ties(federation):
    square = torch.arange(4.0).reshape(2, 2)
    state = {"a": square, "t": square.T, "row": square[0], "e": torch.ones(0), "f": torch.ones(0)}
    torch.testing.assert_close(together(federation(1).clients(), [state])[0], state)


@pytest.fixture(scope="module")
def device():
    """A GPU if there is one. Otherwise PyTorch's lazy device, which NumPy cannot read either."""
    if torch.cuda.is_available():
        return torch.device("cuda", 0)
    pytest.importorskip("torch._lazy.ts_backend").init()
    return torch.device("lazy", 0)


def test_tensors_stay_on_their_device(federation, device):
    def build(first, second):
        layers = filled(nn.Linear(2, 2), first), filled(nn.Linear(2, 2), second)
        return nn.Sequential(*layers).to(device)

    module, state = together(federation(2).clients(), [build(1, 5), build(3, 7).state_dict()])
    for found in (module.state_dict(), state):
        assert {tensor.device for tensor in found.values()} == {device}
        assert list(distinct(found).values()) == [2, 2, 6, 6]


def adapted(value):
    parts = {"base": nn.Linear(4, 4), "lora_A": nn.Linear(4, 1), "lora_B": nn.Linear(1, 4)}
    parts["base"].requires_grad_(False)
    return filled(nn.Sequential(nn.ModuleDict(parts)), value)


@pytest.mark.parametrize(
    "only",
    ["trainable", "*lora_*", ["0.lora_A", "0.lora_B"], lambda _, tensor: tensor.requires_grad],
)
def test_only_the_chosen_tensors_leave_the_site(federation, only):
    branch = federation(2)
    _, model = together(branch.clients(), [adapted(1), adapted(3)], only=only)
    assert distinct(model) == {k: 2 if "lora" in k else 3 for k in model.state_dict()}
    assert set(branch.leaves[0].client().latest()) == {k for k in distinct(model) if "lora" in k}


def test_sites_may_wrap_their_modules_differently(federation):
    plain, wrapped = convolution(2), nn.DataParallel(convolution(4))
    together(federation(2).clients(), [plain, wrapped])
    assert set(distinct(plain).values()) == set(distinct(wrapped).values()) == {3}


def test_a_restarted_site_resumes_at_the_latest_round(federation):
    branch = federation(1)
    (client,), model = branch.clients(), adapted(0)
    assert resume(client, model, only="*lora_*") == 0
    for value in (1, 2):
        together([client], [adapted(value)], only="*lora_*")
    (restarted,) = branch.clients()
    with pytest.raises(InvalidInput, match=r"'0.base.weight' is absent there and shape \(4, 4\)"):
        resume(restarted, model)
    assert set(distinct(model).values()) == {0}
    assert resume(restarted, model, only="*lora_*") == 2
    assert distinct(model) == {k: 2 if "lora" in k else 0 for k in model.state_dict()}


def test_extra_state_stays_at_the_site(federation):
    class Noted(nn.Linear):
        note = "private"

        def get_extra_state(self):
            return self.note

        def set_extra_state(self, state):
            self.note = state

    (client,) = federation(1).clients()
    assert together([client], [Noted(1, 1)])[0].note == "private"
    assert set(client.latest()) == {"weight", "bias"}


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (adapted(0), {"only": "lora"}, "'lora', which matches no name.*'0.base.weight'"),
        (adapted(0), {"only": adapted(0).parameters()}, "takes names, not a Parameter"),
        (adapted(0), {"only": lambda *_: False}, "nothing to send"),
        (adapted(0), {"buffers": ["scale"]}, "`buffers` has 'scale'"),
        (adapted(0).parameters(), {}, "a module or its state_dict, not a generator"),
        ({"model": {}, "epoch": 3}, {}, "'model' is a dict; give a flat state_dict"),
        (nn.LazyLinear(2), {}, "'weight' has no values yet"),
        (nn.Linear(1, 1, device="meta"), {}, "'weight' has no values yet"),
        ({"w": torch.eye(2).to_sparse()}, {}, "'w' is quantised or sparse"),
    ],
)
def test_a_mistake_is_named(federation, model, options, message):
    with pytest.raises(InvalidInput, match=message):
        together(federation(1).clients(), [model], **options)
