"""Wrappers, hooks and parametrizations change a model's names, and not what its tensors are."""

import pytest

from fedgrove import InvalidInput
from tests.training.sites import fedopt

torch = pytest.importorskip("torch", reason="the torch extra is not installed")
from torch import nn  # noqa: E402
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import (  # noqa: E402
    checkpoint_wrapper,
    offload_wrapper,
)

from fedgrove.torch import resume  # noqa: E402
from tests.training.torch_sites import convolution, distinct, filled, together  # noqa: E402


def compiled(module):
    return torch.compile(module, backend="eager")


WRAPPERS = {
    "compile": compiled,
    "parallel": nn.DataParallel,
    "checkpoint": checkpoint_wrapper,
    "offload": offload_wrapper,
    "mixed": lambda module: checkpoint_wrapper(nn.DataParallel(compiled(module))),
}


def network(value, wrap=lambda module: module):
    """The submodule that is called `module` is the user's own."""
    inner = nn.Sequential(nn.Linear(2, 2), wrap(nn.BatchNorm1d(2)))
    model = nn.ModuleDict({"net": wrap(inner), "module": nn.Linear(2, 2)})
    return filled(wrap(model), value)


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_wrappers_at_any_depth_change_neither_names_nor_buffers(federation, wrap):
    clients = federation(2, **fedopt("sgd", 3.0)).clients()
    together(clients, [network(4, wrap), network(4, wrap)])
    wrapped, other = network(1, wrap), network(3, wrap)
    before = list(wrapped.named_modules())
    together(clients, [wrapped, other])
    assert list(wrapped.named_modules()) == before
    plain = network(0)
    assert resume(clients[0], plain) == 2
    expected = {n: -2 if n.endswith(("weight", "bias")) else 2 for n in plain.state_dict()}
    assert distinct(plain) == expected
    assert list(distinct(wrapped).values()) == list(expected.values())


def test_sites_that_wrap_differently_start_alike_and_share_a_round(federation):
    clients = federation(len(WRAPPERS)).clients()
    for client, wrap in zip(clients, WRAPPERS.values(), strict=True):
        assert resume(client, network(0, wrap), keep_local=nn.BatchNorm1d) == 0
    models = [network(value, wrap) for value, wrap in enumerate(WRAPPERS.values())]
    together(clients, models, [1] * 5, keep_local=nn.BatchNorm1d)
    assert list(distinct(models[4]).values()) == [2, 2, 4, 4, 4, 4, 4, 2, 2]


def test_a_compiled_state_dict_travels_under_the_plain_names(federation):
    sent = network(1, compiled).state_dict()
    result, _ = together(federation(2).clients(), [sent, network(3)])
    assert distinct(result) == dict.fromkeys(sent, 2)


@pytest.mark.parametrize("only", ["net.0", "net.module.0", ["net.module.0.weight", "net.0.bias"]])
def test_a_name_may_include_an_inner_wrapper(federation, only):
    (client,) = federation(1).clients()
    together([client], [network(1, nn.DataParallel)], only=only, buffers=only)
    assert set(client.latest()) == {"net.0.weight", "net.0.bias"}


def test_a_wrapper_with_tensors_of_its_own_loses_none(federation):
    (model := nn.DataParallel(nn.Linear(1, 1))).scale = nn.Parameter(torch.ones(1))
    together(clients := federation(1).clients(), [model])
    assert set(clients[0].latest()) == {"scale", "module.weight", "module.bias"}


def test_a_tie_holds_across_wrappers(federation):
    embed, head = nn.Embedding(5, 2), nn.Linear(2, 5, bias=False)
    head.weight = embed.weight
    model = nn.Sequential(checkpoint_wrapper(embed), compiled(head))
    together(clients := federation(1).clients(), [model])
    assert set(clients[0].latest()) == {"0.weight"}


def renaming(value, wrap, leave, loads=True):
    """A model whose hooks rename `net.1.*`, and would miss it under a wrapper's name."""

    def rename(state, old, new, change):
        for key in [key for key in state if key.startswith(old)]:
            state[new + key.removeprefix(old)] = change(state.pop(key))

    model = filled(nn.ModuleDict({"net": wrap(convolution(0))}), value)
    model.register_state_dict_post_hook(lambda _, s, *__: rename(s, "net.1.", "n.", leave))
    if loads:
        model.register_load_state_dict_pre_hook(lambda _, s, *__: rename(s, "n.", "net.1.", leave))
    return model


@pytest.mark.parametrize(
    ("leave", "loads"), [(lambda t: t, False), (torch.detach, True), (torch.clone, True)]
)
def test_a_hook_that_renames_tensors_does_not_hide_a_buffer(federation, leave, loads):
    clients = federation(2, **fedopt("sgd", 3.0)).clients()
    for values in [(4, 4), (1, 3)]:
        wraps = zip(values, [compiled, nn.DataParallel], strict=True)
        model, _ = together(clients, [renaming(*each, leave, loads) for each in wraps])
    assert "n.running_var" in clients[0].latest()
    norm = model.net._orig_mod[1]
    assert (norm.running_var.tolist(), norm.weight.tolist()) == ([2] * 3, [-2] * 3)


def test_a_hooks_copies_are_never_dropped_or_sent_by_mistake(federation):
    clients = federation(1).clients()
    together(clients, [renaming(1, compiled, torch.detach)], keep_local=nn.BatchNorm2d)
    assert set(clients[0].latest()) == {"net.0.weight", "net.0.bias"}
    with pytest.raises(InvalidInput, match=r"copies the tensors of 'net.1' under other names"):
        together(clients, [renaming(1, compiled, torch.clone)], keep_local=nn.BatchNorm2d)
    with pytest.raises(InvalidInput, match=r"does not take 'n.weight'"):
        together(federation(1).clients(), [renaming(1, compiled, torch.clone, loads=False)])


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "change",
    [
        nn.utils.parametrizations.weight_norm,
        nn.utils.parametrizations.spectral_norm,
        nn.utils.weight_norm,
        nn.utils.spectral_norm,
    ],
)
def test_a_reparametrized_layer_is_whole_in_what_is_trainable(federation, change):
    models = [nn.Sequential(change(nn.Linear(3, 3))) for _ in range(2)]
    first, second = (model.state_dict() for model in models)
    expected = {name: ((first[name] + second[name]) / 2).to(first[name]) for name in first}
    together(federation(2).clients(), models, only="trainable")
    torch.testing.assert_close(dict(models[0].state_dict()), expected)
