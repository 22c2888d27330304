"""A site that trains in several processes, over loopback."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.federation import in_parallel, npz

pytestmark = pytest.mark.slow

torch = pytest.importorskip("torch")

SITE = """
import sys, torch, fedgrove.torch
rank = int(sys.argv[1])
torch.distributed.init_process_group("gloo", f"file://{sys.argv[2]}", rank=rank, world_size=2)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1, bias=False))
torch.nn.init.ones_(model.module.weight)
if rank == 0:
    with fedgrove.Client(sys.argv[3]) as client:
        try:
            fedgrove.torch.exchange(client, model, 1)
        except fedgrove.InvalidInput as refusal:
            print(refusal)
        fedgrove.torch.exchange(client, model.module, 1)
for tensor in model.state_dict().values():
    torch.distributed.broadcast(tensor, 0)
print(model.module.weight.item())
torch.distributed.destroy_process_group()
"""


def test_the_wrapper_is_refused_and_the_manuals_way_reaches_every_rank(federation, tmp_path):
    site, other = federation(2).leaves
    other.upload(npz(weight=torch.full((1, 1), 3.0).numpy()))
    credentials = tmp_path / "site.json"
    credentials.write_text(json.dumps(site.credentials))
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}

    def run(rank):
        command = [sys.executable, "-c", SITE, rank, tmp_path / "store", credentials]
        return subprocess.check_output(command, env=env, text=True, timeout=240).splitlines()

    (refusal, first), (second,) = in_parallel(run, ["0", "1"])
    assert "the other ranks" in refusal
    assert first == second == "2.0"
