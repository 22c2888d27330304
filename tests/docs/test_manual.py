"""The code in the README, the tutorial, and the pages on moving and on rounds."""

import json
import os
import subprocess
from pathlib import Path
from uuid import uuid4

import numpy as np

from tests.support.command import FEDGROVE
from tests.support.federation import in_parallel
from tests.support.pages import code_blocks


def test_the_tutorial(cli, tmp_path):
    (leaf,) = code_blocks("tutorial.md", "python")
    (tmp_path / "leaf.py").write_text(leaf)
    script = "".join(code_blocks("tutorial.md", "sh")).replace("tutorial", uuid4().hex)
    env = cli.env | {"PATH": f"{Path(FEDGROVE).parent}:{os.defpath}"}
    printed = subprocess.check_output(["sh", "-ec", script], cwd=tmp_path, env=env, text=True)
    assert printed.count("[1. 2. 3.]") == 3
    np.testing.assert_allclose(np.load(tmp_path / "model.npz")["layer_0"], [1, 2, 3], atol=0.01)


def test_the_leaf_scripts_of_the_readme_and_the_page_on_moving(federation, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for page in ("../README.md", "moving.md"):
        branch = federation(1)
        (tmp_path / "north.json").write_text(json.dumps(branch.leaves[0].credentials))
        (script,) = code_blocks(page, "python")
        exec(script, {})
        assert {row["status"] for row in branch.get("/aggregations")} == {"complete"}


def test_the_page_on_rounds(federation, cli, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    branch = federation(3, current="per-field")
    (script,), (commands,) = code_blocks("rounds.md", "python"), code_blocks("rounds.md", "sh")
    in_parallel(
        lambda leaf: exec(script.replace('"north.json"', repr(leaf.credentials)), {}), branch.leaves
    )
    assert capsys.readouterr().out.count("36") == 3
    assert len((tmp_path / "sent.jsonl").read_text().splitlines()) == 3
    for line in commands.replace("study", branch.name).splitlines():
        cli(*line.split()[1:])
    assert branch.get("/aggregations")[0]["status"] == "expired"
