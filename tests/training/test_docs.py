"""The code in docs/training.md and docs/pytorch.md."""

import json
import shlex
import subprocess
import sys
from uuid import uuid4

import numpy as np

from tests.support.federation import in_parallel
from tests.support.pages import code_blocks


def test_the_training_page(stack, cli, tmp_path, monkeypatch, capsys):
    leaf, compare, read = code_blocks("training.md", "python")
    simulate, create, pace, results, *_ = code_blocks("training.md", "sh")
    name = f"study-{uuid4().hex[:8]}"  # The stack may have served this test before.

    def shell(block):
        lines = block.replace("\\\n", "").replace("study", name).splitlines()
        return "".join(cli(*shlex.split(line)[1:]) for line in lines)

    def at_a_site(site):
        env = cli.env | {"FEDGROVE_CREDENTIALS": f"{site}.json"}
        command = [sys.executable, "leaf.py", "0"]
        return subprocess.check_output(command, cwd=tmp_path, env=env, text=True, timeout=100)

    (tmp_path / "leaf.py").write_text(leaf)
    assert sorted(shell(simulate).splitlines()) == [f"leaf-{n} | [1. 2. 3.]" for n in range(3)]
    np.testing.assert_allclose(np.load(tmp_path / "model.npz")["layer_0"], [1, 2, 3], atol=0.01)
    monkeypatch.setenv("FEDGROVE_DATA_DIR", str(stack.folder.path))
    exec(compare, {})

    shell(create)
    shell(pace)
    north, south = in_parallel(at_a_site, ["north", "south"])
    assert north == south == at_a_site("west")  # Which joins too late for anything but the result.
    assert shell(results).count('{"loss": ') == 20
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").symlink_to(stack.folder.path)
    exec(read.replace("study", name), {})
    assert "10 north {'loss': " in capsys.readouterr().out


def test_the_pytorch_page(torch, federation, operator, tmp_path, monkeypatch):
    leaf, state_dict, load = code_blocks("pytorch.md", "python")
    branch = federation(1)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FEDGROVE_CREDENTIALS", "site.json")
    (tmp_path / "site.json").write_text(json.dumps(branch.leaves[0].credentials))
    exec(leaf + state_dict, trained := {})
    exec(leaf, restarted := {})
    assert restarted["done"] == 6
    operator.download(branch.id, next(operator.aggregations(branch.id)).id, "model.safetensors")
    exec(leaf.partition("client =")[0] + load, loaded := {})
    for other in (restarted, loaded):
        torch.testing.assert_close(other["model"].state_dict(), trained["model"].state_dict())
