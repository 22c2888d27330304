"""The code in the README, the tutorial and the page on moving."""

import json
import os
import subprocess
from pathlib import Path
from uuid import uuid4

import numpy as np

from tests.support.command import FEDGROVE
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
