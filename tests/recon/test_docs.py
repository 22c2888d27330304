"""The code in docs/fedrecon.md."""

import shlex
from uuid import uuid4

import numpy as np
import pytest

from fedgrove import recon
from tests.recon.linear import one_round
from tests.support.pages import code_blocks

SIMULATE, PYTORCH, NUMPY, LEAF = code_blocks("fedrecon.md", "python")


def test_the_simulation_and_the_leaf_reach_the_same_globals(cli, tmp_path, monkeypatch):
    exec(SIMULATE, names := {})
    assert names["scores"]["client_work"]["eval"]["num_examples"] == 100

    name = uuid4().hex
    command = code_blocks("fedrecon.md", "sh")[0].replace("\\\n", "").replace("ratings", name)
    cli(*shlex.split(command)[1:], "--quorum=1")
    cli("leaf", "create", name, "site")
    cli("run", "start", name)
    monkeypatch.setenv("FEDGROVE_CREDENTIALS", str(tmp_path / "site.json"))
    names["batches"] = names["users"][0]
    exec(LEAF.replace("seed=0", "seed=0, client_index=0"), names)

    state = names["process"].initialize(seed=0)
    for _ in range(5):
        state, _ = names["process"].next(state, [names["batches"]])
    for key, expected in state.global_model_weights.items():
        np.testing.assert_array_max_ulp(names["weights"][key], expected, 1)


def test_the_pytorch_model(torch):
    exec(PYTORCH, names := {"recon": recon})
    batches = recon.in_batches(torch.randn(8, 20), torch.arange(8), 4)
    state, metrics = names["process"].next(names["process"].initialize(), [batches])
    assert list(state.global_model_weights) == ["0.weight", "0.bias"]
    assert not metrics["finalizer"]["skipped"]


def test_the_numpy_model():
    exec(NUMPY, names := {"recon": recon, "np": np})
    assert one_round(model_fn=names["Line"])[0] == pytest.approx(1.2)
