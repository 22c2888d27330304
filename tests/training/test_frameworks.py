"""JAX, Flax and Keras: the scripts in docs/frameworks.md, and the libraries' own structures."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest

from tests.support.federation import in_parallel
from tests.support.pages import code_blocks
from tests.training.sites import fedopt

pytestmark = pytest.mark.slow

JAX, NNX, KERAS = code_blocks("frameworks.md", "python")
PROBE = "np.eye(3, dtype='float32')"


@pytest.mark.parametrize(
    ("libraries", "script", "output"),
    [
        (["jax"], JAX, "params['dense']['w']"),
        (["flax"], NNX, f"(model.eval(), model({PROBE}))[1]"),
        (["jax", "keras"], KERAS, f"model.predict({PROBE}, verbose=0)"),
        (["torch", "keras"], KERAS, f"model.predict({PROBE}, verbose=0)"),
    ],
    ids=["jax", "nnx", "keras-on-jax", "keras-on-torch"],
)
def test_a_script_learns_and_a_late_site_gets_its_model(
    federation, tmp_path, libraries, script, output
):
    if not all(map(find_spec, libraries)):
        pytest.skip("the recipes extra is not installed")

    def at_a_site(leaf):
        (path := tmp_path / leaf.credentials["name"]).write_text(json.dumps(leaf.credentials))
        env = {"KERAS_BACKEND": libraries[0], "KERAS_HOME": str(tmp_path / f"{path.name}-keras")}
        env |= {"FEDGROVE_CREDENTIALS": str(path)}
        seeded = script.replace("default_rng()", f"default_rng({branch.leaves.index(leaf)})")
        command = [sys.executable, "-c", f"{seeded}print(np.ravel({output}).tolist())"]
        return json.loads(subprocess.check_output(command, env=os.environ | env, timeout=150))

    branch = federation(3, files_per_aggregation=2)
    first, second = in_parallel(at_a_site, branch.leaves[:2])
    assert first == second
    if "torch" not in libraries:  # It is slow to start, and the other backend covers this.
        assert at_a_site(branch.leaves[2]) == first
    np.testing.assert_allclose(first, [1, 2, 3], atol=0.6)


@pytest.fixture
def jax():
    pytest.importorskip("flax")
    return pytest.importorskip("jax")


def stepped(federation, build):
    """Return the result of sending 4 and then 2 to a server that steps parameters to -2."""
    (client,) = (branch := federation(1, **fedopt("sgd", 3.0))).clients()
    client.exchange(build(4), 1)
    return client.exchange(build(2), 1), branch.leaves[0].client()


def test_linen_variables_keep_their_boxes_and_their_statistics_are_not_stepped(federation, jax):
    from flax import core, linen

    boxed = linen.with_partitioning(linen.initializers.ones, (None, "model"))
    dense = linen.Dense(2, kernel_init=boxed, param_dtype=jax.numpy.bfloat16)
    model = linen.Sequential([dense, linen.BatchNorm(use_running_average=True)])
    variables = core.freeze(model.init(jax.random.key(0), x := np.ones((1, 3))))
    result, restarted = stepped(federation, lambda n: jax.tree.map(lambda a: a * 0 + n, variables))
    assert "params.layers_0.kernel" in restarted.latest()
    for found in (result, restarted.latest(like=jax.eval_shape(lambda: variables))):
        assert jax.tree.structure(found) == jax.tree.structure(variables)
        assert jax.tree.all(jax.tree.map(lambda a, b: a.dtype == b.dtype, found, variables))
        assert {leaf.item(0) for leaf in jax.tree.leaves(found["batch_stats"])} == {2}
        assert {leaf.item(0) for leaf in jax.tree.leaves(found["params"])} == {-2}
        assert np.isfinite(model.apply(found, x)).all()


def test_a_train_state_with_optax_carries_on(federation, jax):
    import optax
    from flax.training.train_state import TrainState

    params = {"layers": [jax.numpy.ones(2), jax.numpy.ones(2)]}
    optimizer = optax.chain(optax.clip(1), optax.adam(0.1))
    state = TrainState.create(apply_fn=None, params=params, tx=optimizer)
    state = state.apply_gradients(grads=params)
    result = federation(1).clients()[0].exchange(state, 1)
    assert jax.tree.structure(result) == jax.tree.structure(state)
    after = (jax.tree.leaves(each.apply_gradients(grads=params)) for each in (result, state))
    np.testing.assert_equal(*(list(map(np.asarray, leaves)) for leaves in after))


def test_an_optimizers_moments_are_not_stepped(federation, jax):
    import optax

    def build(value):
        params = {"w": jax.numpy.ones(1)}
        return jax.tree.map(lambda a: a * 0 + value, (params, optax.adam(0.1).init(params)))

    (params, (moments, _)), _ = stepped(federation, build)
    assert (params["w"], moments.nu["w"]) == (-2, 2)


def test_an_nnx_state_marks_its_statistics_and_keeps_its_random_keys(federation, jax):
    from flax import nnx

    def build(value):
        rngs = nnx.Rngs(value)
        model = nnx.Sequential(nnx.BatchNorm(2, rngs=rngs), nnx.Dropout(0.5, rngs=rngs))
        for name in ("scale", "bias", "mean", "var"):
            getattr(model.layers[0], name)[...] = jax.numpy.full(2, float(value))
        return model

    result, restarted = stepped(federation, lambda value: nnx.state(build(value)))
    assert jax.tree.structure(result) == jax.tree.structure(nnx.state(build(2)))
    sent = {name.removeprefix("layers.0."): a[0] for name, a in restarted.latest().items()}
    assert sent == {"scale": -2, "bias": -2, "mean": 2, "var": 2}
    nnx.update(model := build(0), result)
    assert model.layers[1].rngs.key[...] == build(2).layers[1].rngs.key[...]
    assert np.isfinite(model(np.eye(2))).all()


def test_keras_variables_mark_their_statistics_and_keep_bfloat16(
    federation, jax, monkeypatch, tmp_path
):
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    monkeypatch.setenv("KERAS_HOME", str(tmp_path))
    keras = pytest.importorskip("keras")
    layers = [keras.layers.Dense(1, dtype="bfloat16"), keras.layers.BatchNormalization()]
    model = keras.Sequential([keras.Input((1,)), *layers])

    def build(value):
        model.set_weights([np.full(each.shape, value, each.dtype) for each in model.get_weights()])
        return model.variables

    result, restarted = stepped(federation, build)
    for found in (result, restarted.latest(like=model.weights)):
        assert [each.item() for each in found] == [-2, -2, -2, -2, 2, 2]
        assert [each.dtype for each in found] == [each.dtype for each in model.get_weights()]
