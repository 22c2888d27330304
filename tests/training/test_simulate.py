"""`fedgrove simulate`, and `Simulation`, its counterpart in Python."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

from fedgrove import UploadDropped
from fedgrove_local import simulation
from fedgrove_local.simulation import Simulation
from tests.support.command import FEDGROVE
from tests.support.waiting import eventually

LEAF = """
import os, sys
from fedgrove import Client

with Client() as client:
    shift = client.get_branch_config()["model_config"].get("shift", 0)
    (result,) = client.exchange([[float(sys.argv[2]) ** 2 + shift]], weighting=1)
print("result", result[0])
sys.stderr.buffer.write(b"\\xff no newline, " + os.environ.get("FEDGROVE_LEAF_INDEX", "").encode())
"""
# Starts a child, as a data loader does, notes both ids, and waits for the other leaves.
WAITING = """
import os, signal, subprocess, sys, time
from pathlib import Path
from fedgrove import Client

index = os.environ["FEDGROVE_LEAF_INDEX"]
child = subprocess.Popen(["sleep", "100"])
Path(f"{index}.draft").write_text(f"{os.getpid()} {child.pid}")
Path(f"{index}.draft").rename(f"{index}.pids")
if index == "0":
    Client().exchange([[1.0]], 1, timeout=100)
while not Path("0.pids").exists():
    time.sleep(0.01)
"""


@pytest.fixture
def script(tmp_path):
    def write(text):
        (tmp_path / "leaf.py").write_text(text)
        return "leaf.py"

    return write


def assert_all_ended(folder):
    def ended(pid):
        try:
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    pids = [int(pid) for file in folder.glob("*.pids") for pid in file.read_text().split()]
    assert len(pids) == 4
    eventually(lambda: all(map(ended, pids)), 20)


def test_copies_run_on_a_stack_of_their_own_that_leaves_nothing(cli, script, tmp_path):
    del cli.env["FEDGROVE_DATA_DIR"]
    (tmp_path / "shared.json").write_text('{"shift": 10}')
    options = "--leaves=3", "--service=median", "--model-config=shared.json", "--out=out/last.npz"
    report = (
        "print(os.environ['FEDGROVE_CREDENTIALS'], client.credentials.url, file=open('at', 'w'))"
    )
    done = cli.run("simulate", script(LEAF + report), *options, "--", "--site", "{index}")
    assert done.returncode == 0, done.stderr
    assert sorted(done.stdout.splitlines()) == [f"leaf-{n} | result 11.0" for n in range(3)]
    assert "leaf-2 | \\xff no newline, 2\n" in done.stderr
    assert done.stderr.endswith("Rounds completed: 1.\n")
    assert np.load(tmp_path / "out/last.npz")["layer_0"] == 11
    credentials, url = (tmp_path / "at").read_text().split()[:2]
    assert not Path(credentials).exists()
    listening = {each.laddr.port for each in psutil.net_connections() if each.status == "LISTEN"}
    assert int(url.rpartition(":")[2]) not in listening


def test_the_same_script_runs_at_a_real_site(federation, script, tmp_path):
    (tmp_path / "site.json").write_text(json.dumps(federation(1).leaves[0].credentials))
    done = subprocess.run(
        [sys.executable, script(LEAF), "--site", "3"],
        cwd=tmp_path,
        env=os.environ | {"FEDGROVE_CREDENTIALS": "site.json"},
        capture_output=True,
        timeout=100,
    )
    assert done.stdout == b"result 9.0\n", done.stderr


def test_one_failure_stops_every_copy_and_its_children(cli, script, tmp_path):
    done = cli.run("simulate", script(WAITING + "raise OSError('no data')"), "--leaves=2")
    assert done.returncode == 1
    assert "leaf-1 | OSError: no data\n" in done.stderr
    assert done.stderr.endswith("Error: leaf-1 ended with status 1, so all leaves were stopped.\n")
    assert_all_ended(tmp_path)


def test_a_leaf_that_ends_early_does_not_leave_the_others_waiting(cli, script, tmp_path):
    done = cli.run("simulate", script(WAITING), "--leaves=2")
    assert done.returncode == 1
    assert "leaf-0 would wait for ever: the round has 1 of the 2 uploads" in done.stderr
    assert_all_ended(tmp_path)


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_stops_every_copy(cli, script, tmp_path, sent):
    command = [FEDGROVE, "simulate", script(WAITING + "time.sleep(100)"), "--leaves=2"]
    with subprocess.Popen(
        command,
        cwd=tmp_path,
        env=cli.env,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # Background jobs lack it.
    ) as process:
        eventually(lambda: len(list(tmp_path.glob("*.pids"))) == 2)
        process.send_signal(sent)
        assert b"Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode
    assert_all_ended(tmp_path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.py"], "no file absent.py"),
        (["leaf.py", "--service=maml"], "meta_learning_rate"),
        (["leaf.py", "--quorum=3"], "quorum of 3 needs more leaves than 2"),
        (["leaf.py", "--data-dir=elsewhere"], "No stack is running in"),
    ],
)
def test_a_mistake_is_named_before_anything_starts(cli, script, arguments, message):
    script(LEAF)
    assert message in cli.error("simulate", "--leaves=2", *arguments)


def test_a_function_runs_at_every_site(stack):
    def work(client, value):
        return value, client.exchange([[value]], weighting=1)[0].item()

    with Simulation(stack.folder.path) as simulated:
        assert simulated.run(work, [1.0, 2.0, 9.0]) == [(1, 4), (2, 4), (9, 4)]
        assert simulated.run(work, [1.0, 2.0, 9.0], current="median")[0] == (1, 2)


@pytest.mark.parametrize(("failure", "message"), [(True, "no data"), (False, "wait for ever")])
def test_a_site_that_fails_or_ends_early_wakes_the_others(stack, monkeypatch, failure, message):
    monkeypatch.setattr(simulation, "_STARVED_S", 0)
    woken = []

    def work(client, waits):
        if waits:
            try:
                client.exchange([[1.0]], 1, timeout=100)
            except UploadDropped:
                woken.append(True)
        elif failure:
            eventually(lambda: any(e.uploaded for e in simulated.operator.leaves(client.branch_id)))
            raise ValueError("no data")

    with Simulation(stack.folder.path) as simulated, pytest.raises(ValueError, match=message):
        simulated.run(work, [True, False])
    eventually(lambda: woken)
