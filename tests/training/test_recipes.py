"""The scripts in docs/pytorch-recipes.md, each as a real site's process."""

import json
import os
import shlex
import subprocess
import sys

import numpy as np
import pytest

from tests.support.federation import in_parallel
from tests.support.pages import code_blocks

pytestmark = pytest.mark.slow

FEDBN, LORA, LOAD, TRAINER, LIGHTNING, FEDPROX, RANKS = code_blocks("pytorch-recipes.md", "python")
BASE = "sentence-transformers/all-MiniLM-L6-v2"
SAVE = "\nimport torch; torch.save(model.state_dict(), 'final.pt')"


@pytest.fixture
def run(torch, tmp_path):
    """Run a script at a leaf, in a folder of that leaf's own, and return what it saved."""

    def at_a_site(leaf, script, launcher=()):
        (folder := tmp_path / leaf.credentials["name"]).mkdir(exist_ok=True)
        (folder / "site.json").write_text(json.dumps(leaf.credentials))
        (folder / "leaf.py").write_text(script)
        env = os.environ | {
            "FEDGROVE_CREDENTIALS": "site.json",
            "OMP_NUM_THREADS": "1",
            "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
        }
        command = [sys.executable, *launcher, "leaf.py"]
        subprocess.run(command, cwd=folder, env=env, check=True, timeout=150)
        return [torch.load(path) for path in sorted(folder.glob("final*.pt"))]

    return at_a_site


def two_sites(run, branch, script):
    return [saved for (saved,) in in_parallel(run, branch.leaves, [script] * 2)]


def rounds(branch):
    return [each["round"] for each in branch.get("/aggregations")]


def test_fedbn_keeps_every_batch_norm_and_survives_a_restart(torch, federation, run):
    resnet = pytest.importorskip("torchvision.models").resnet18(num_classes=2)
    local = {
        f"{path}.{name}"
        for path, layer in resnet.named_modules()
        if isinstance(layer, torch.nn.BatchNorm2d)
        for name in layer.state_dict()
    }
    branch = federation(2)
    first, second = two_sites(run, branch, FEDBN + SAVE)
    assert set(branch.leaves[0].client().latest()) == first.keys() - local
    assert all(torch.equal(first[name], second[name]) for name in first.keys() - local)
    assert not torch.equal(first["bn1.running_mean"], second["bn1.running_mean"])
    torch.testing.assert_close(run(branch.leaves[0], FEDBN + SAVE), [first], rtol=0, atol=0)


def test_the_downloaded_lora_adapter_scores_what_the_sites_scored(
    torch, federation, run, small_bert, cli, tmp_path, monkeypatch
):
    pytest.importorskip("peft")
    branch = federation(2)
    score = "\ntorch.save((dict(batch), model.eval()(**batch).logits), 'final.pt')"
    (batch, logits), (_, other) = two_sites(run, branch, LORA.replace(BASE, small_bert) + score)
    cli.cwd = tmp_path / "site-0"
    (command,) = code_blocks("pytorch-recipes.md", "sh")
    cli(*shlex.split(command.replace("study", branch.name))[1:])
    monkeypatch.chdir(cli.cwd)
    exec(LOAD.replace(BASE, small_bert), loaded := {})
    assert logits.argmax(1).tolist() == [0, 1]
    torch.testing.assert_close(other, logits)
    torch.testing.assert_close(loaded["model"](**batch).logits, logits)


@pytest.mark.parametrize(
    ("library", "script"),
    [("accelerate", TRAINER), ("lightning", LIGHTNING)],
    ids=["trainer", "lightning"],
)
def test_a_trainer_makes_each_epoch_a_round(
    torch, federation, operator, run, small_bert, library, script
):
    pytest.importorskip(library)
    branch = federation(2)
    first, second = two_sites(run, branch, script.replace(BASE, small_bert) + SAVE)
    assert rounds(branch) == [3, 2, 1]
    last, _, earliest = (
        operator.result(branch.id, each.id) for each in operator.aggregations(branch.id)
    )
    for state in (first, second):
        np.testing.assert_equal({name: tensor.numpy() for name, tensor in state.items()}, last)
    assert not np.array_equal(*(result[list(first)[-1]] for result in (last, earliest)))


def test_fedprox_follows_its_update_rule(torch, federation, run):
    branch = federation(2)
    sites = two_sites(run, branch, FEDPROX + "\ntorch.save((x, y, model.state_dict()), 'final.pt')")
    torch.manual_seed(0)
    start = torch.nn.Linear(8, 2)
    anchor = torch.column_stack([start.weight, start.bias]).detach()

    def trained(x, y, _):
        w, inputs = anchor, torch.column_stack([x, torch.ones(64)])
        for _ in range(10):
            slope = ((inputs @ w.T).softmax(1) - torch.eye(2)[y]).T @ inputs / 64
            w = w - 0.5 * (slope + 0.1 * (w - anchor))
        return w

    for _ in range(3):
        anchor = sum(trained(*site) for site in sites) / 2
    torch.testing.assert_close(torch.column_stack(list(sites[0][2].values())), anchor)


@pytest.mark.parametrize("sharded", [False, True])
def test_several_ranks_end_with_the_runs_model(torch, federation, run, sharded):
    save = """
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict
state = get_model_state_dict(model, options=StateDictOptions(full_state_dict=True))
torch.save(state, f"final-{dist.get_rank()}.pt")
dist.destroy"""
    script = RANKS.replace("dist.destroy", save)
    if sharded:
        script = script.replace(
            "model = nn.parallel.DistributedDataParallel(model)",
            "from torch.distributed.fsdp import fully_shard; fully_shard(model)",
        )
    branch = federation(2)
    torchrun = "-m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node 2"
    shapes = {"0.weight": (16, 8), "0.bias": 16, "2.weight": (2, 16), "2.bias": 2}

    def other_site():
        client = branch.leaves[1].client()
        for _ in range(3):
            ones = {name: np.ones(shape, np.float32) for name, shape in shapes.items()}
            result = client.exchange(ones, 128, timeout=150)
        return {name: torch.from_numpy(array) for name, array in result.items()}

    steps = [lambda: run(branch.leaves[0], script, torchrun.split()), other_site]
    ranks, result = in_parallel(lambda step: step(), steps)
    torch.testing.assert_close(ranks, [result, result], rtol=0, atol=0)
