"""A stack runs on a disk image, and a copy of the image is what a power cut would leave."""

import subprocess
from contextlib import closing, contextmanager, suppress

import numpy as np
import psutil
import pytest

from fedgrove_local import ports
from fedgrove_local.background import background_stack
from tests.support.federation import Federation, npz

pytestmark = pytest.mark.slow

#: In parts, in a file of its own, and within its metadata.
SIZES = (5_000_000, 250_000, 10)


@contextmanager
def mounted(image, folder):
    # The journal would otherwise be flushed every five seconds, and hide what nobody flushed.
    command = ["mount", "-o", "loop,commit=600", image, folder]
    if (mount := subprocess.run(command, capture_output=True, text=True, check=False)).returncode:
        pytest.skip(f"a disk image cannot be mounted here: {mount.stderr}")
    try:
        yield folder / "data"
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def test_an_upload_that_was_acknowledged_outlasts_a_power_cut(tmp_path):
    disk, remains, folder = tmp_path / "disk", tmp_path / "remains", tmp_path / "mount"
    folder.mkdir()
    try:
        subprocess.run(["mkfs.ext4", "-q", disk, "1G"], check=True)
    except FileNotFoundError:
        pytest.skip("mkfs.ext4 is not on the path")
    port = [f"--port={ports.free_port()}"]

    with mounted(disk, folder) as data, background_stack(data, port) as stack:
        branches = {size: Federation(stack.access, 2) for size in SIZES}
        subprocess.run(["sync", "--file-system", folder], check=True)
        for size, branch in branches.items():
            branch.leaves[0].upload(npz(np.ones(size, np.float32)))
        # Still, so that the copy is of one moment.
        with frozen(stack):
            subprocess.run(["cp", "--sparse=always", disk, remains], check=True)

    with mounted(remains, folder) as data, background_stack(data, port):
        for size, branch in branches.items():
            with closing(branch):
                leaf = branch.leaves[1]
                result = leaf.result(leaf.upload(npz(np.zeros(size, np.float32))))
                assert np.array_equal(result["layer_0"], np.full(size, 0.5))
    disk.unlink()
    remains.unlink()


@contextmanager
def frozen(stack):
    parts = psutil.Process(stack.running.supervisor.pid).children(recursive=True)
    for part in parts:
        with suppress(psutil.NoSuchProcess):
            part.suspend()
    try:
        yield
    finally:
        for part in parts:
            with suppress(psutil.NoSuchProcess):
                part.resume()
