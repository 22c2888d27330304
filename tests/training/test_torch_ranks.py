"""A site that trains in several processes, over loopback."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.federation import in_parallel, npz

pytestmark = pytest.mark.slow

torch = pytest.importorskip("torch")
from tests.training.torch_sites import filled  # noqa: E402

# Each way of wrapping has a branch of its own, in which another site has sent 5 for every value.
SITE = """
import json, sys, torch, fedgrove.torch
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard

rank, store, leaves = int(sys.argv[1]), sys.argv[2], json.loads(sys.argv[3])
torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
group = torch.distributed.group.WORLD
mesh = torch.distributed.init_device_mesh("cpu", (2,))

def build(way, value):
    model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Linear(3, 1))
    for tensor in model.state_dict().values():
        tensor.fill_(value)
    model[1] = checkpoint_wrapper(model[1])
    if way == "ddp":
        return nn.parallel.DistributedDataParallel(model)
    if way == "fsdp2":
        fully_shard(model[0], mesh=mesh)
        return fully_shard(model, mesh=mesh)
    if way == "fsdp":
        model[0] = FullyShardedDataParallel(model[0], device_id=torch.device("cpu"))
        return FullyShardedDataParallel(model, device_id=torch.device("cpu"))
    return model

def error(call, *arguments, **options):
    try:
        call(*arguments, **options)
    except fedgrove.InvalidInput as refusal:
        return str(refusal)

def output(model):
    with torch.no_grad():
        return model.eval()(torch.ones(2, 3))[0].item()

seen = {}
for way, leaf in leaves.items():
    client, model = None if rank else fedgrove.Client(leaf), build(way, 1)
    options = {"keep_local": "2", "group": group}
    output(model)  # After a forward pass, FSDP2's root is left unsharded.
    if way == "inner":
        if client:
            fedgrove.torch.exchange(client, model, 1, keep_local="2")
        for tensor in model.state_dict().values():
            torch.distributed.broadcast(tensor, 0)
        seen[way] = {"output": output(model)}
        continue
    file = f"{store}-{way}.pt"
    alone = error(fedgrove.torch.exchange, client, model, 1)
    fedgrove.torch.resume(client, model, local_file=file, **options)
    failed = error(fedgrove.torch.exchange, client, model, "ten", **options)
    fedgrove.torch.exchange(client, model, 1, **options)
    fresh = build(way, 0)
    done = fedgrove.torch.resume(client, fresh, local_file=file, **options)
    seen[way] = dict(
        alone=alone, failed=failed, output=output(model), resumed=[done, output(fresh)]
    )
print(json.dumps(seen))
torch.distributed.destroy_process_group()
"""


def test_every_rank_gets_the_result_or_the_error(federation, tmp_path):
    nn = torch.nn
    shared = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3))
    sent = {name: tensor.numpy() for name, tensor in filled(shared, 5).state_dict().items()}
    branches = {way: federation(2) for way in ("ddp", "fsdp2", "fsdp", "inner")}
    for branch in branches.values():
        branch.leaves[1].upload(npz(**sent))
    leaves = json.dumps({way: branch.leaves[0].credentials for way, branch in branches.items()})
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}

    def run(rank):
        command = [sys.executable, "-c", SITE, rank, tmp_path / "store", leaves]
        return json.loads(subprocess.check_output(command, env=env, timeout=150).splitlines()[-1])

    first, second = in_parallel(run, ["0", "1"])
    assert first == second
    model = filled(shared, 3).append(filled(nn.Linear(3, 1), 1)).eval()
    expected = pytest.approx(model(torch.ones(1, 3)).item())
    assert first.pop("inner") == {"output": expected}
    for seen in first.values():
        assert "`group=`" in seen["alone"]
        assert "weighting must be one number" in seen["failed"]
        assert seen["output"] == expected
        assert seen["resumed"] == [1, expected]
