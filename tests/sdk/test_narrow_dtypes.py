"""NumPy arrays in the dtypes of `ml_dtypes`, which JAX and Keras use."""

import numpy as np
import pytest

from fedgrove import InvalidInput
from tests.support.federation import in_parallel, npz
from tests.training.sites import fedopt

ml_dtypes = pytest.importorskip("ml_dtypes")
bfloat16 = ml_dtypes.bfloat16


def together(clients, models, weightings=(1, 1)):
    return in_parallel(lambda c, m, n: c.exchange(m, n, timeout=60), clients, models, weightings)


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "int4", "complex32"])
def test_an_array_keeps_its_dtype(federation, tmp_path, name):
    dtype, clients = getattr(ml_dtypes, name), federation(2).clients()
    sent = [[np.array(values).astype(dtype)] for values in ([1, -8], [3, -4])]
    ((result,), _), (latest,) = together(clients, sent), clients[0].latest(like=sent[0])
    for found in (result, latest):
        assert (found.dtype, found.tolist(), found.flags.writeable) == (dtype, [2, -6], True)
    with np.load(clients[0].save_weights(tmp_path / "model", 1, sent[0])) as saved:
        assert saved["layer_0"].tolist() == [1, -8]


def test_changes_too_small_for_bfloat16_add_up(federation):
    clients = federation(2, **fedopt("sgd", 0.5)).clients()
    models = together(clients, [{"w": np.ones(1, bfloat16)}] * 2)
    for _ in range(6):
        models[0]["w"][:] = 1 + 2**-7
        models = together(clients, models, [1, 3])
    assert models[1]["w"].item() == 1 + 2**-7


def test_rounding_is_not_taken_for_a_gradient_even_after_a_restart(federation):
    branch, rng = federation(2, **fedopt("adam", 0.1)), np.random.default_rng(0)
    first, second = branch.clients()
    start = together([first, second], [[rng.normal(size=100).astype(bfloat16)] for _ in range(2)])
    restarted = branch.leaves[1].client()
    (result,), _ = together([first, restarted], [start[0], restarted.latest(like=start[1])])
    assert result.tolist() == start[0][0].tolist()


def test_a_mean_that_float8_cannot_hold_is_an_error(federation):
    branch = federation(2)
    branch.leaves[1].upload(npz(np.full(1, 2000, np.float32)))
    with pytest.raises(InvalidInput, match=r"holds 1000\.0, .* float8_e4m3fn"):
        branch.leaves[0].client().exchange([np.zeros(1, ml_dtypes.float8_e4m3fn)], 1)
