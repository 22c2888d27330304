"""The base install needs no framework, and a missing extra says how to install it."""

import subprocess
import sys

import pytest

# None in `sys.modules` makes an import fail as that of a library that is not installed does.
WITHOUT = """
import sys
sys.modules.update(dict.fromkeys(["torch", "safetensors", "jax", "ml_dtypes", "fastapi", "polars"]))
"""


def run(program, *arguments):
    command = [sys.executable, "-c", WITHOUT + program, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=100)


@pytest.mark.parametrize("module", ["fedgrove.torch", "fedgrove.recon.pytorch"])
def test_importing_without_torch(module):
    done = run(f"try: import {module}\nexcept ImportError as error: print(error)")
    assert done.stdout == f"{module} needs torch: pip install 'fedgrove[torch]'.\n"


def test_downloading_without_safetensors():
    program = "from fedgrove_cli.main import main; main()"
    done = run(program, "result", "download", "study", "--out", "m.safetensors")
    assert done.returncode == 1
    assert done.stderr.endswith("needs safetensors: pip install 'fedgrove[safetensors]'.\n")


def test_describing_without_the_libraries_that_read_tables():
    program = "from fedgrove_cli.main import main; main()"
    done = run(program, "describe", "site.csv", "--columns", "age", "--dry-run")
    assert done.stderr == "Error: Reading a table needs polars: pip install 'fedgrove[tables]'.\n"


def test_a_nested_model_needs_no_framework(federation):
    client = f"fedgrove.Client({federation(1).leaves[0].credentials})"
    done = run(f"import fedgrove; print({client}.exchange({{'a': ({{'w': [2]}},)}}, 1))")
    assert done.stdout == "{'a': ({'w': array([2])},)}\n", done.stderr
