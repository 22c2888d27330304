"""Fedgrove works away from its checkout."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.pages import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

UV = Path(sys.executable).with_name("uv")


def run(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def install(folder, requirement):
    pinned = ["--constraint", ROOT / "constraints.txt", "--compile-bytecode"]
    for command in (
        ["venv", "--allow-existing", "--python", sys.executable, "env"],
        ["pip", "install", "--python", "env", *pinned, requirement],
    ):
        status, output = run(UV, *command, cwd=folder)
        assert status == 0, output
    return folder / "env/bin/fedgrove"


def test_the_demo_runs_from_a_wheel_and_beats_the_best_lone_site(tmp_path):
    assert run(UV, "build", "--wheel", "--out-dir", tmp_path, ROOT, cwd=tmp_path)[0] == 0
    (wheel,) = tmp_path.glob("*.whl")
    status, output = run(install(tmp_path, f"{wheel}[server]"), "demo", cwd=tmp_path)
    assert status == 0, output
    last = next(line for line in output.splitlines() if line.startswith("   10"))
    federated, alone = (float(cell.rstrip("%")) for cell in last.split()[1:3])
    assert federated > alone + 20


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is not a git checkout")
def test_the_base_install_from_a_git_url_is_the_sdk_alone(tmp_path, federation):
    command = install(tmp_path, f"fedgrove @ git+{ROOT.as_uri()}")
    program = (
        f"import fedgrove; print(fedgrove.Client({federation(1).leaves[0].credentials}).run_status)"
    )
    assert run(command.with_name("python"), "-c", program, cwd=tmp_path) == (0, "start\n")
    for server_command in ("up", "demo", "migrate"):
        status, output = run(command, server_command, cwd=tmp_path)
        assert (status, output.count("\n")) == (1, 1), output
        assert "fedgrove[server]" in output
