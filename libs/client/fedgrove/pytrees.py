"""What JAX and Flax say about their own objects.

A program that holds such an object has imported its library, so nothing is imported here.
"""

import sys
from collections.abc import Callable, Iterable
from typing import Any

#: The key of the content of a box around one value, such as an `nnx.Param`. It adds no name.
BOXED = object()

type Opened = tuple[list[tuple[object, Any]], Callable[[list[Any]], Any]]


def opened(node: object) -> Opened | None:
    """Return a registered pytree node's children by key, and a function that makes another."""
    if not ((jax := sys.modules.get("jax")) and jax.tree_util.is_tree_node(type(node))):
        return None
    visits = iter([False])  # The first call is about the node itself, which may be its own child.
    found, definition = jax.tree.flatten_with_path(node, is_leaf=lambda _: next(visits, True))
    if len(found) == 1 and getattr(found[0][0][0], "name", None) == "value":
        return [(BOXED, found[0][1])], definition.unflatten
    return [(_key(path), child) for path, child in found], definition.unflatten


def _key(path: Iterable[Any]) -> object:
    (entry,) = path
    return next((getattr(entry, n) for n in ("key", "name", "idx") if hasattr(entry, n)), entry)


def is_random_state(node: Any) -> bool:
    """Whether this is a random generator's key or counter, of which a mean makes no sense."""
    if (nnx := sys.modules.get("flax.nnx")) and isinstance(node, nnx.RngState):
        return True
    return bool(
        (jax := sys.modules.get("jax"))
        and isinstance(node, jax.Array | jax.ShapeDtypeStruct)
        and jax.dtypes.issubdtype(node.dtype, jax.dtypes.prng_key)
    )


def is_untrained(node: object) -> bool:
    """Whether this is an optax state, or an nnx variable that is no parameter."""
    if type(node).__module__.startswith("optax."):  # A step could take a second moment below 0.
        return True
    nnx = sys.modules.get("flax.nnx")
    return bool(nnx and isinstance(node, nnx.Variable) and not isinstance(node, nnx.Param))
