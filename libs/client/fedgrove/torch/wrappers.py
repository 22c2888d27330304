"""Takes the wrappers out of a model, as they change its names and sites may differ in them."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from torch import nn

from fedgrove.torch.classes import is_a

_FSDP = "torch.distributed.fsdp", "FullyShardedDataParallel"
_DDP = "torch.nn.parallel", "DistributedDataParallel"
#: Each wrapper's class, and the attribute that holds what it wraps.
_WRAPPERS = {
    ("torch.nn", "DataParallel"): "module",
    _DDP: "module",
    _FSDP: "_fsdp_wrapped_module",
    ("torch._dynamo.eval_frame", "OptimizedModule"): "_orig_mod",
    (
        "torch.distributed.algorithms._checkpoint.checkpoint_wrapper",
        "ActivationWrapper",
    ): "_checkpoint_wrapped_module",
}


class Wrapping:
    """The wrappers of one model, at any depth."""

    def __init__(self, model: nn.Module) -> None:
        self._model = model
        self._attributes: dict[type, str | None] = {}
        self._wrappers: list[Any] = []
        self.root = self._stripped(model)
        self._places = [
            _Place(parent, name, child, inner)
            for parent in self.root.modules()
            if self._content(parent) is None
            for name, child in parent._modules.items()
            if child is not None and (inner := self._stripped(child)) is not child
        ]
        self._sharded = [each for each in self._wrappers if is_a(each, *_FSDP)]

    @property
    def spans_processes(self) -> bool:
        return any(each.world_size > 1 for each in self._sharded) or any(
            is_a(each, *_DDP) and each.process_group.size() > 1 for each in self._wrappers
        )

    def wrapped_state(self) -> dict[str, Any]:
        """Return the tensors under the names that the inner wrappers give them, if they do."""
        if self._sharded or not self._places:
            return {}
        state: dict[str, Any] = self.root.state_dict(keep_vars=True)
        return state

    @contextmanager
    def removed(self) -> Iterator[None]:
        """Make `root` the model as it was before it was wrapped, until the block ends.

        The wrappers really leave the tree, so that the model's own `state_dict` hooks see the
        names that they were written for.
        """
        with ExitStack() as stack:
            if self._sharded:
                stack.enter_context(self._sharded[0].summon_full_params(self._model))
            for parent, name, wrapper, inner in self._places:
                stack.callback(parent._modules.__setitem__, name, wrapper)
                parent._modules[name] = inner
            yield

    def _stripped(self, module: nn.Module) -> nn.Module:
        while (inner := self._content(module)) is not None:
            self._wrappers.append(module)
            module = inner
        return module

    def _content(self, module: nn.Module) -> nn.Module | None:
        kind = type(module)
        if kind not in self._attributes:
            found = (attribute for each, attribute in _WRAPPERS.items() if is_a(module, *each))
            self._attributes[kind] = next(found, None)
        if (attribute := self._attributes[kind]) is None:
            return None
        # A subclass that adds tensors or layers of its own is a part of the model.
        if module._parameters or module._buffers or len(module._modules) > 1:
            return None
        return module._modules[attribute]


class _Place(NamedTuple):
    parent: nn.Module
    name: str
    wrapper: nn.Module
    inner: nn.Module
