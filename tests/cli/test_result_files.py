"""A result is saved in the format that its file's name says."""

import numpy as np
import pytest
from safetensors.numpy import load_file

from fedgrove import InvalidInput
from fedgrove.peft_names import saved_names
from tests.support.federation import npz


def test_the_ending_sets_the_format_in_any_letter_case(federation, cli, tmp_path):
    fields = {
        "w": np.eye(2, dtype="f2"),
        "n": np.array(3),
        "no": np.ones((0, 2)),
        "b": np.ones(1, "?"),
    }
    (branch := federation(1)).send(npz(**fields))
    for name, load in {"M.NPZ": np.load, "M.SafeTensors": load_file}.items():
        cli("result", "download", branch.name, "--out", f"new/{name}")
        saved = dict(load(tmp_path / "new" / name))
        assert saved.keys() == fields.keys()
        for field, values in fields.items():
            np.testing.assert_array_equal(saved[field], values, strict=True)
    first, second = (path.stat().st_mode for path in (tmp_path / "new").iterdir())
    assert first == second


@pytest.mark.parametrize("name", ["model.pt", "model", "model.npz.gz"])
def test_another_ending_is_an_error_before_anything_starts(federation, cli, tmp_path, name):
    (tmp_path / "leaf.py").write_text("open('ran', 'w')")
    for command in (
        ["result", "download", federation(1).name],
        ["simulate", "leaf.py", "--leaves=1"],
    ):
        assert "end the name in .npz or .safetensors" in cli.error(*command, "--out", name)
    assert [path.name for path in tmp_path.iterdir()] == ["leaf.py"]


@pytest.mark.parametrize(
    ("name", "fields", "message"),
    [
        ("m.safetensors", {"unit": np.array(["kg"])}, "'unit' is text.*as .npz"),
        ("m.safetensors", {"z": np.ones(1, complex)}, "'z' is complex128"),
        ("m.safetensors", {"__metadata__": np.ones(1)}, "safetensors reserves"),
        ("adapter_model.safetensors", {"w": np.ones(1)}, "is for a peft adapter"),
    ],
)
def test_what_the_file_cannot_hold_is_named_and_spares_it(
    federation, operator, tmp_path, name, fields, message
):
    operations = dict.fromkeys(fields, "must_match")
    branch = federation(1, current="per-field", field_primitives=operations)
    result = branch.send(npz(**fields))
    (path := tmp_path / name).write_text("precious")
    with pytest.raises(InvalidInput, match=message):
        operator.download(branch.id, result["aggregation_id"], path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["precious"]


@pytest.mark.parametrize(
    "name",
    [
        "base_model.model.q.lora_A.default.weight",
        "base_model.model.q.lora_A.lora_2.weight",
        "base_model.model.q.lora_A.weight",
        "base_model.model._orig_mod.q.lora_A.default.weight",
        "lightning.net.base_model.model.q.lora_A.default.weight",
        "q.lora_A.default.weight",
    ],
)
def test_an_adapter_gets_pefts_names_wherever_the_sites_held_it(name):
    assert saved_names([name]) == {"base_model.model.q.lora_A.weight": name}


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["q.lora_A.one.weight", "v.lora_A.two.weight"], r"several \('one', 'two'\)"),
        (["net.base_model.model.q.lora_A.a.weight", "head.bias"], "outside .*'head.bias'"),
        (["q.lora_B.a.weight"], "without lora_A"),
        (["prompt_encoder.a.embedding.weight", "prompt_encoder.a.mlp.0.bias"], "prompt encoder"),
    ],
)
def test_a_result_that_is_more_than_one_adapter_is_refused(names, message):
    with pytest.raises(InvalidInput, match=message):
        saved_names(names)
