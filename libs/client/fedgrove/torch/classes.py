"""Recognises classes from the parts of torch that are slow to import."""

import sys


def is_a(value: object, module: str, name: str) -> bool:
    """A program that holds an instance has imported its module, so nothing is imported here."""
    kind = getattr(sys.modules.get(module), name, None)
    return kind is not None and isinstance(value, kind)


def is_distributed(tensor: object) -> bool:
    """Whether this is a `DTensor`, as FSDP2 and tensor parallelism make of parameters."""
    return is_a(tensor, "torch.distributed.tensor", "DTensor")
