"""A copy that one service leaves another saves a fetch, and changes nothing else."""

import asyncio
import os
import shutil
import time
from uuid import uuid4

import numpy as np
import pytest

from fedgrove_backend.storage.local_cache import LocalCache
from fedgrove_backend.storage.writer import PART_BYTES
from tests.support.federation import load, npz
from tests.support.servers import local_copy, sql

MIB = 1024**2


def offered(local_cache, content):
    copy, object_id = local_cache.reserve(len(content)), uuid4()
    copy.write(content, 0)
    local_cache.offer(copy, object_id, len(content))
    return object_id


def test_a_copy_is_taken_once_and_not_overwritten_while_it_is_read(tmp_path):
    writer, reader = LocalCache(tmp_path, 2 * MIB), LocalCache(tmp_path, 0)
    first = offered(writer, b"first")
    second = offered(writer, b"other")
    taken = reader.take(first, 5)
    assert reader.take(first, 5) is None
    offered(writer, b"third")
    assert (taken.read(9, 0), reader.take(second, 5).read(9, 0)) == (b"first", b"other")


def test_a_spool_is_used_again_and_keeps_nothing_of_its_last_object(tmp_path):
    local_cache = LocalCache(tmp_path, MIB)
    for content in (b"a long secret", b"short"):
        assert local_cache.take(offered(local_cache, content), len(content)).read(99, 0) == content
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"short"]


def test_the_folder_holds_no_more_than_its_limit(tmp_path):
    local_cache = LocalCache(tmp_path, 10 * MIB)
    assert local_cache.reserve(10 * MIB + 1) is None
    held = [local_cache.reserve(4 * MIB) for _ in range(3)]
    assert [copy is not None for copy in held] == [True, True, False]
    held.clear()
    assert not list(tmp_path.iterdir())
    assert local_cache.reserve(8 * MIB)


def test_old_copies_are_removed_whoever_left_them_and_other_files_are_not(tmp_path):
    left = LocalCache(tmp_path, MIB)
    old, new = offered(left, b"old"), offered(left, b"new")
    (other := tmp_path / "notes.txt").write_text("kept")
    for path in (tmp_path / str(old), other):
        os.utime(path, (time.time() - 60,) * 2)
    asyncio.run(LocalCache(tmp_path, 0).expire())
    assert {path.read_bytes() for path in tmp_path.iterdir()} == {b"new", b"kept"}
    assert left.take(new, 3)


def test_copies_give_way_when_the_disk_fills(tmp_path, monkeypatch):
    local_cache = LocalCache(tmp_path, 100 * MIB)
    offered(local_cache, bytes(MIB))
    usage = shutil.disk_usage(tmp_path)._replace(free=5 * MIB)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert local_cache.reserve(2 * MIB) is None
    asyncio.run(local_cache.expire())
    assert not list(tmp_path.iterdir())


def play(stack, branch, archives, spoil):
    """Return a round's result, having spoilt the copies of all uploads but the last."""
    for leaf, archive in zip(branch.leaves[1:], archives[1:], strict=True):
        spoil(local_copy(stack, leaf.upload(archive)))
    return branch.leaves[0].download(branch.send(archives[0])["aggregation_id"])


def remove(path):
    path.unlink(missing_ok=True)


def flip_a_bit(path):
    with path.open("r+b") as file:
        first = file.read(1)[0]
        file.seek(0)
        file.write(bytes([first ^ 1]))


@pytest.mark.parametrize(
    ("leaves", "size", "shuffled"),
    [(3, 5, True), (3, PART_BYTES // 5, False), (3, PART_BYTES // 5, True), (20, 150_000, True)],
)
def test_the_store_gives_the_same_result_as_the_copies(stack, federation, leaves, size, shuffled):
    random = np.random.default_rng(size)
    values = random.standard_normal((leaves, 3, size), np.float32)
    archives = [
        npz(**{"abc"[i]: own[i] for i in (random.permutation(3) if shuffled else range(3))})
        for own in values
    ]
    branch = federation(leaves)
    result = play(stack, branch, archives, lambda _: None)
    assert play(stack, branch, archives, remove) == result
    expected = values.mean(axis=0, dtype=np.float64)
    np.testing.assert_allclose(list(load(result).values()), expected, atol=1e-6)


def test_a_model_that_inflates_far_past_its_upload_comes_back_whole(federation):
    values = np.arange(PART_BYTES + 99, dtype=np.int32) // 4096
    archive = npz(values, compressed=True)
    assert np.array_equal(federation(2).round(archive, archive)["layer_0"], values)


def test_a_damaged_copy_of_an_upload_costs_only_time(stack, federation):
    archives = [npz(np.full(9, value)) for value in (1.0, 2.0)]
    assert load(play(stack, federation(2), archives, flip_a_bit))["layer_0"].tolist() == [1.5] * 9


def test_a_damaged_copy_of_a_result_is_not_served(stack, federation):
    branch = federation(2)
    lane = branch.send(npz(np.ones(9)), npz(np.zeros(9)))["aggregation_id"]
    ((stored,),) = sql(stack, "SELECT result ->> 'id' FROM lanes WHERE id = $1", lane)
    flip_a_bit(local_copy(stack, stored))
    assert load(branch.leaves[0].download(lane))["layer_0"].tolist() == [0.5] * 9
