"""`resume` stops sites that would begin a run from different models."""

import pytest

from fedgrove import InvalidInput
from tests.support.federation import in_parallel, npz

torch = pytest.importorskip("torch", reason="the torch extra is not installed")
from fedgrove.torch import exchange, resume  # noqa: E402

nn = torch.nn


def network(base=0, adapter=0, head=0):
    """Return a frozen base, a shared adapter and a head that each site trains for itself."""
    parts = {}
    for name, seed in {"base": base, "adapter": adapter, "head": head}.items():
        torch.manual_seed(seed)
        parts[name] = nn.Linear(3, 3)
    parts["base"].requires_grad_(False).to(torch.bfloat16)
    return nn.ModuleDict(parts)


def test_a_site_with_other_random_weights_gets_an_error_before_it_trains(federation):
    first, second, third = federation(3).clients()
    assert resume(first, network()) == 0
    with pytest.raises(InvalidInput, match="starting model differs"):
        resume(second, network(head=1))
    assert resume(third, network()) == resume(second, network()) == 0


def test_a_site_on_another_frozen_base_gets_an_error_also_in_mid_run(federation):
    clients = federation(3, files_per_aggregation=2).clients()
    models = [network(head=1), network(head=2)]
    assert [resume(*pair, only="adapter") for pair in zip(clients, models, strict=False)] == [0, 0]
    with pytest.raises(InvalidInput, match="frozen parameters"):
        resume(clients[2], network(base=1), only="adapter")
    in_parallel(lambda c, m: exchange(c, m, 1, only="adapter", timeout=60), clients[:2], models)
    with pytest.raises(InvalidInput, match="frozen parameters"):
        resume(clients[2], network(base=1), only="adapter")
    options = {"only": "adapter", "restored": True}
    assert resume(clients[2], network(adapter=1), **options) == 1
    assert resume(clients[2], network(base=1), compare=False, **options) == 1


def test_the_site_that_came_first_can_be_corrected_and_a_new_run_begins_afresh(federation):
    branch = federation(2)
    wrong, right = branch.clients()
    resume(wrong, network(adapter=1))
    branch.leaves[0].upload(npz(w=[1.0]))
    with pytest.raises(InvalidInput):
        resume(right, network())
    assert resume(wrong, network()) == resume(right, network()) == branch.waiting() == 0
    branch.set_run("stop")
    assert resume(right, network(1, 1, 1)) == 0
