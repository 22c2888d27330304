"""Nested structures of arrays, on their own and through a round."""

from collections import OrderedDict, defaultdict, namedtuple

import numpy as np
import pytest
from hypothesis import given, reject
from hypothesis import strategies as st

from fedgrove import InvalidInput
from fedgrove.nesting import MAX_DEPTH, Flattened
from tests.support.federation import npz
from tests.training.sites import fedopt, together

Pair = namedtuple("Pair", ["first", "second"])
Empty = namedtuple("Empty", [])


def containers(children, keys):
    return (
        st.lists(children, max_size=3)
        | st.lists(children, max_size=3).map(tuple)
        | st.builds(Pair, children, children)
        | st.dictionaries(keys, children, max_size=3)
        | st.dictionaries(keys, children, max_size=3).map(OrderedDict)
    )


def structures(keys):
    leaves = st.none() | st.builds(np.zeros, st.integers(0, 2))
    return containers(st.recursive(leaves, lambda each: containers(each, keys)), keys)


def outline(node, leaf):
    """Return the types and keys of a structure, with `leaf` of each array."""
    if isinstance(node, dict):
        return type(node), [(key, outline(value, leaf)) for key, value in node.items()]
    if isinstance(node, list | tuple):
        return type(node), [outline(value, leaf) for value in node]
    return None if node is None else leaf(node)


@given(structures(st.text("ab0", min_size=1, max_size=2)))
def test_every_array_returns_to_its_own_place(structure):
    flat = Flattened(structure)
    rebuilt = flat.rebuilt({name: id(leaf) for name, leaf in reversed(flat.leaves.items())})
    assert outline(rebuilt, int) == outline(structure, id)


@given(structures(st.sampled_from(["a", "a.a", "a.0", "0"])))
def test_names_that_could_collide_never_lose_an_array(structure):
    try:
        flat = Flattened(structure)
    except InvalidInput:
        reject()
    arrays = []
    outline(structure, arrays.append)
    assert list(map(id, flat.leaves.values())) == list(map(id, arrays))


def model(value):
    def array(*shape):
        return np.full(shape, value, np.float32)

    return {
        "blocks": [{"w": array(2, 2), "b": None}, {"w": array(2, 2), "b": array()}],
        "twins": [array(2), array(2)],
        "state": (Empty(), Pair(array(1), defaultdict(list, {3: array(3)})), (), []),
    }


def test_a_structure_comes_back_as_it_was_sent_and_after_a_restart(federation):
    branch = federation(2)
    assert branch.leaves[0].client().latest(like=model(0)) is None
    result = together(branch.clients(), [sent := model(1), model(5)], [1, 3])
    (restarted, _) = branch.clients()

    def described(array):
        return array.dtype, array.tolist(), array.flags.writeable

    for found in (result, restarted.latest(like=model(0))):
        assert outline(found, described) == outline(model(4), described)
    assert outline(sent, described) == outline(model(1), described)
    names = "blocks.0.w blocks.1.w blocks.1.b twins.0 twins.1 state.1.first state.1.second.3"
    assert set(restarted.latest()) == set(names.split())


@pytest.mark.parametrize(
    ("sent", "shapes"),
    [
        ({"spacing": [1.0, 0.8]}, {"spacing": (2,)}),
        ({"a": {"grid": [(1, 2), [np.int64(3), 4]]}}, {"a.grid": (2, 2)}),
        ([[[1.0, 2.0]], 3.0], {"layer_0": (1, 2), "layer_1": ()}),
        (Pair(np.ones(1), [np.ones(2), 1]), {"layer_0": (1,), "layer_1.0": (2,), "layer_1.1": ()}),
        (iter([np.ones(1)]), {"layer_0": (1,)}),
        ({0: {(1, "w"): np.ones(1)}}, {"0.1.w": (1,)}),
    ],
)
def test_a_list_of_plain_numbers_is_one_array(sent, shapes):
    assert {name: np.shape(leaf) for name, leaf in Flattened(sent).leaves.items()} == shapes


def nested(depth, wrap):
    value = np.ones(1)
    for _ in range(depth):
        value = wrap(value)
    return value


def cycle(container):
    container[0 if isinstance(container, list) else "again"] = container
    return {"a": container}


@pytest.mark.parametrize(
    ("sent", "options", "message"),
    [
        ({"a": {"b": [1]}, "a.b": [2]}, {}, "both be named 'a.b'"),
        ({"a": {1: [1], "1": [2]}}, {}, "both be named 'a.1'"),
        ({"a": {object(): [1]}}, {}, "cannot be in the name of a field"),
        (cycle({}), {}, "'a.again' contains itself"),
        (cycle([0, 1]), {}, "'a.0' contains itself"),
        (nested(MAX_DEPTH + 1, lambda each: {"a": each}), {}, "more than 100 levels"),
        (nested(5000, lambda each: [each]), {}, "more than 100 levels"),
        ({"a": {"act": print}}, {}, "'a.act' is a builtin_function_or_method, not an array"),
        ({"a": [1.0, None]}, {}, "'a' holds pickled"),
        ({"a": {}, "b": None}, {}, "nothing to send"),
        ({"a": {"b": [1]}}, {"buffers": ["b"]}, "'b', which is not one of the fields.*'a.b'"),
    ],
)
def test_a_mistake_is_named(federation, sent, options, message):
    with pytest.raises(InvalidInput, match=message):
        federation(1).clients()[0].exchange(sent, 1, **options)


def test_the_deepest_structure_is_exchanged(federation):
    deep = nested(MAX_DEPTH, lambda each: {"a": each})
    assert outline(federation(1).clients()[0].exchange(deep, 1), list) == outline(deep, list)


@pytest.mark.parametrize("buffers", ["norm", ["norm.var"], ["*.var"]])
def test_buffers_are_chosen_by_nested_names(federation, buffers):
    (client,) = federation(1, **fedopt("sgd", 3.0)).clients()
    for value in (4.0, 2.0):
        sent = {"norm": {"var": value}, "normal": value, "batch_stats": {"mean": value}}
        result = client.exchange(sent, 1, buffers=buffers)
    assert result == {"norm": {"var": 2}, "normal": -2, "batch_stats": {"mean": 2}}


@pytest.mark.parametrize(
    ("like", "message"),
    [
        ({"a": {"w": np.ones(2)}}, r"'a.w' is shape \(1,\) there and shape \(2,\) here"),
        ({"w": np.ones(1)}, "'w' is absent there"),
        ({"a": {"w": np.ones(1, np.float16)}}, "holds 70000.0, which does not fit .* float16"),
    ],
)
def test_latest_refuses_a_model_that_cannot_take_the_result(federation, like, message):
    (branch := federation(1)).send(npz(**{"a.w": [7e4]}))
    with pytest.raises(InvalidInput, match=message):
        branch.leaves[0].client().latest(like=like)


def test_saved_files_take_nested_structures(federation, tmp_path):
    (client,), sent = federation(1).clients(), {"a": {"twins": [np.ones(2), np.ones(2)]}}
    with np.load(client.save_weights(tmp_path / "model", 1, sent)) as saved:
        assert {"a.twins.0", "a.twins.1"} < set(saved)
    with np.load(client.save_fields(sent, file_path=tmp_path / "fields")) as saved:
        assert saved["a.twins"].shape == (2, 2)
    with pytest.raises(InvalidInput, match="'b' is a NoneType"):
        client.save_fields({"a": 1, "b": None}, file_path=tmp_path / "fields")
