"""What `average` makes of real models' awkward tensors."""

from itertools import permutations

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.support.federation import npz

AWKWARD = {
    "counter": (np.array(10), np.array(13), np.array(12)),
    "huge": (np.array([2**62 + 1]), np.array([2**62 + 4]), np.array([2**62 + 3])),
    "unsigned": (np.uint8([255, 0]), np.uint8([255, 3]), np.uint8([255, 2])),
    "mask": (np.array([True, False]), np.array([False, True]), np.array([False, True])),
    "half": (np.float16([60000, 1]), np.float16([60000, 4]), np.float16([60000, 3])),
    "empty": (np.zeros((0, 3), np.float32),) * 3,
    "wave": (np.complex64([3 + 3j]), np.complex64([6 - 3j]), np.complex64([5 - 1j])),
    "attention": (np.float32([-np.inf, 0]), np.float32([-np.inf, 3]), np.float32([-np.inf, 2])),
    "agreed": (np.array([0.1, 1e308, -0.0, 5e-324]),) * 3,
}


@pytest.mark.parametrize("compressed", [False, True])
def test_each_field_keeps_its_dtype_and_shape(federation, compressed):
    first, second, expected = ({name: row[i] for name, row in AWKWARD.items()} for i in range(3))
    result = federation(2).round(
        npz(**first, weighting=1, compressed=compressed), npz(**second, weighting=2)
    )
    assert result.keys() == expected.keys()
    for name, values in expected.items():
        assert_array_equal(result[name], values, strict=True)
        assert result[name].tobytes() == values.tobytes()


@pytest.mark.parametrize("shape", [(3, 4, 5), (1500, 1100)])
def test_byte_order_fortran_order_and_entry_order_are_spelling(federation, shape):
    values = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    result = federation(3).round(
        npz(a=values, b=np.arange(3)),
        npz(b=np.arange(3).astype(">i8"), a=np.asfortranarray(values)),
        npz(a=np.asfortranarray(values.astype(">f4")), b=np.arange(3), compressed=True),
    )
    assert_array_equal(result["a"], values, strict=True)
    assert_array_equal(result["b"], np.arange(3), strict=True)
    assert result["a"].flags.c_contiguous


def test_layers_come_in_numeric_order_and_without_reserved_entries(federation):
    layers = {f"layer_{index}": np.full(2, float(index)) for index in reversed(range(12))}
    result = federation(1).round(npz(**layers, __bk_payload_kind__=np.array("federated_learning")))
    assert list(result) == [f"layer_{index}" for index in range(12)]


def test_the_order_of_arrival_changes_no_byte(federation):
    random = np.random.default_rng(1)
    archives = [npz(random.normal(size=999) * 10.0**power, weighting=3) for power in (0, 8, -8)]
    branch = federation(3)
    leaf = branch.leaves[0]
    orders = permutations(archives)
    assert len({leaf.download(branch.send(*order)["aggregation_id"]) for order in orders}) == 1


@pytest.mark.parametrize(("leaves", "size"), [(3, 5_000_000), (20, 400_000)])
def test_a_lane_of_many_windows_agrees_with_numpy(federation, leaves, size):
    random = np.random.default_rng(2)
    values = random.standard_normal((leaves, size), np.float32)
    weights = random.integers(1, 1000, leaves)
    cuts = [7, size // 3]
    archives = []
    for index, (row, weighting) in enumerate(zip(values, weights, strict=True)):
        fields = dict(zip("abc", np.split(row, cuts), strict=True))
        spelled = dict(reversed(fields.items())) if index % 2 else fields
        archives.append(npz(**spelled, weighting=weighting))
    result = np.concatenate(list(federation(leaves).round(*archives).values()))
    expected = np.average(values.astype(np.float64), axis=0, weights=weights)
    np.testing.assert_allclose(result, expected, rtol=2**-24, atol=1e-14)


def test_a_leaf_of_weighting_zero_counts_for_nothing(federation):
    result = federation(3).round(npz(np.array([np.inf, 9.0]), weighting=0), *[npz(np.ones(2))] * 2)
    assert result["layer_0"].tolist() == [1, 1]
