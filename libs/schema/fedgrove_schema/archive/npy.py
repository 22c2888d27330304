"""The header of one .npy entry."""

import ast
import io
import struct
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.lib import format as npy_format

from fedgrove_schema.layout import DType
from fedgrove_schema.problems import BadArchive

PREFIX_BYTES = 10
MAX_HEADER_BYTES = 4096  # An array of NumPy's 64 dimensions needs under 1,500.
MAX_STRING_BYTES = 65536


class Header(NamedTuple):
    dtype: DType
    shape: tuple[int, ...]
    fortran_order: bool


def header_bytes(prefix: bytes) -> int:
    """Return the size of a whole header, from its first `PREFIX_BYTES`."""
    if not prefix.startswith(npy_format.MAGIC_PREFIX):
        raise BadArchive("is not a NumPy array")
    # Later versions widen the length to four bytes; the upper two are 0 in any header we accept.
    size: int = struct.unpack_from("<H", prefix, 8)[0] + (10 if prefix[6] == 1 else 12)
    if size > MAX_HEADER_BYTES:
        raise BadArchive(f"has an array header of more than {MAX_HEADER_BYTES} bytes")
    return size


@lru_cache(maxsize=2048)
def parse_header(header: bytes) -> Header:
    try:
        dtype, shape, fortran_order = _read_header(header)
        check_dtype(dtype)
        np.broadcast_to(np.empty((), dtype), shape)  # Raises for a shape that no array can have.
    except BadArchive:
        raise
    except Exception:  # NumPy evaluates the header as a Python literal, which fails in many ways.
        raise BadArchive("has a damaged array header") from None
    return Header(dtype, shape, fortran_order)


def _read_header(header: bytes) -> Header:
    stream = io.BytesIO(header)
    version = npy_format.read_magic(stream)
    # Version 3 differs from 2 only in how it encodes the names in a structured dtype.
    read = {
        (1, 0): npy_format.read_array_header_1_0,
        (2, 0): npy_format.read_array_header_2_0,
        (3, 0): npy_format.read_array_header_2_0,
    }[version]
    if version == (3, 0):  # It is UTF-8, and gets none of the allowances made for Python 2.
        ast.literal_eval(header[12:].decode())
    shape, fortran_order, dtype = read(stream)
    return Header(dtype, shape, fortran_order)


def check_dtype(dtype: DType) -> None:
    if dtype.hasobject:
        raise BadArchive("holds pickled Python objects; convert it to a numeric or string array")
    if dtype.kind == "V" and dtype.itemsize == 2 and not dtype.names:
        raise BadArchive("has no NumPy type (is it bfloat16?); convert it to float32")
    if dtype.kind not in "biufcSU" or dtype.char in "gG" or not dtype.itemsize:
        raise BadArchive(
            f"has dtype {dtype.name}; use bool, an integer, a float or complex of up to "
            "double precision, or a fixed-width string"
        )
    if dtype.itemsize > MAX_STRING_BYTES:
        raise BadArchive(f"has strings of more than {MAX_STRING_BYTES} bytes; shorten them")


@lru_cache(maxsize=2048)
def encode_header(dtype: DType, shape: tuple[int, ...]) -> bytes:
    stream = io.BytesIO()
    npy_format.write_array_header_1_0(
        stream, {"descr": dtype.str, "fortran_order": False, "shape": shape}
    )
    return stream.getvalue()
