"""Turns one tensor into an array and back."""

import hashlib
from collections.abc import Mapping
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fedgrove import precision
from fedgrove.errors import InvalidInput
from fedgrove.torch.classes import is_distributed
from fedgrove_schema.layout import Array

_NUMPY_FLOATS = (torch.float16, torch.float32, torch.float64)
_PLAIN = (Tensor, nn.Parameter)


def fault(value: Any) -> str | None:
    """Say why this entry of a `state_dict` cannot be sent, if it cannot."""
    if not isinstance(value, Tensor):
        return f"is a {type(value).__name__}; give a flat state_dict of tensors"
    if nn.parameter.is_lazy(value) or value.is_meta:
        return "has no values yet; initialise the model"
    if value.is_quantized or value.layout != torch.strided:
        return "is quantised or sparse; convert it to a plain tensor"
    if type(value) not in _PLAIN and _hides_its_values(value):
        return f"is a {type(value).__name__}, which hides its values; convert it to a plain tensor"
    return None


def _hides_its_values(tensor: Tensor) -> bool:
    dispatches = type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__
    return dispatches and not is_distributed(tensor)


def identity(tensor: Tensor) -> object:
    """Return a key that is equal for tensors that are the same values in the same memory."""
    # Empty tensors and lazy devices have no address, and a shard's would differ between ranks.
    if (type(tensor) not in _PLAIN and is_distributed(tensor)) or not (
        address := tensor.data_ptr()
    ):
        return id(tensor)
    return tensor.device, address, tensor.dtype, tensor.shape, tensor.stride()


def is_widened(tensor: Tensor) -> bool:
    return bool(tensor.dtype.is_floating_point and tensor.dtype not in _NUMPY_FLOATS)


def whole(tensor: Tensor) -> Tensor:
    """Return all of a tensor's values in main memory. Every rank must ask for a sharded one."""
    values: Any = tensor.detach()
    gathered: Tensor = values.full_tensor() if is_distributed(values) else values
    return gathered.cpu()


def as_array(name: str, tensor: Tensor, client: object = None) -> Array:
    """With a client, this undoes the rounding of that client's last result."""
    try:
        values = whole(tensor).resolve_conj().resolve_neg()
        # `Tensor.numpy` would fix the storage's size for good; observers and FSDP resize theirs.
        array: Array = np.from_dlpack(values.float() if is_widened(tensor) else values)
    except (TypeError, RuntimeError, BufferError) as error:
        raise InvalidInput(f"{name!r} cannot be read as an array: {error}") from None
    if client and is_widened(tensor):
        return precision.unrounded(client, name, array, partial(_rounded, tensor.dtype))
    return array


def _rounded(dtype: torch.dtype, values: Array) -> Array:
    array: Array = torch.from_numpy(values).to(dtype).float().numpy()
    return array


def as_tensor(array: Array, like: Any) -> Tensor:
    """Return the values in another tensor's dtype, on its device, and sharded as it is."""
    values: Tensor = torch.from_numpy(array)
    if is_distributed(like):
        from torch.distributed.tensor import distribute_tensor

        # Every rank holds all the values, so each cuts out its own shard.
        values = distribute_tensor(values, like.device_mesh, like.placements, src_data_rank=None)
    return values.to(like.device, like.dtype)


def require_fit(name: str, array: Array, tensor: Tensor) -> None:
    if array.dtype != _numpy_dtype(tensor.dtype):
        _capacity(tensor.dtype).require(name, array)


@cache
def _numpy_dtype(dtype: torch.dtype) -> Any:
    """For a dtype that NumPy lacks, this is one that no result has."""
    try:
        return torch.empty(0, dtype=dtype, device="cpu").numpy().dtype
    except TypeError:
        return np.dtype(object)


@cache
def _capacity(dtype: torch.dtype) -> precision.Capacity:
    if not _numpy_dtype(dtype).hasobject:
        return precision.Capacity.of(_numpy_dtype(dtype))
    info, name = torch.finfo(dtype), str(dtype).removeprefix("torch.")
    has_infinity = bool(np.isinf(_rounded(dtype, np.array(np.inf, np.float32))))
    return precision.Capacity(name, info.min, info.max, info.eps, has_infinity, dtype.is_complex)


def digest(tensors: Mapping[str, Tensor]) -> str:
    sha256 = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):  # One tensor at a time leaves its device.
        array = as_array(name, tensor)
        sha256.update(f"{name} {array.dtype} {array.shape}".encode())
        sha256.update(np.ascontiguousarray(array).data)
    return sha256.hexdigest()
