"""Means across leaves. `values` has a row per leaf, and each column is combined on its own."""

import math

import numpy as np

from fedgrove_schema.layout import Array


def weighted_mean(values: Array, weights: Array) -> Array:
    """Return sum(w * x) / sum(w) in double precision, for positive weights.

    A column of equal values gives that value, once it is rounded to the values' dtype.
    """
    if values.dtype.kind == "c":
        return weighted_mean(values.view(values.real.dtype), weights).view(np.complex128)
    # Scaling by a power of two is exact, and with a total under 1 the sum cannot overflow.
    weights = np.ldexp(weights, -math.frexp(weights.max())[1] - len(weights).bit_length())
    # einsum adds the rows in order and without BLAS, whose order depends on its threads.
    mean: Array = np.einsum("i,ij->j", weights, values, dtype=np.float64)
    mean /= weights.sum()
    if values.dtype.itemsize == 8:  # These types have no spare precision to absorb rounding.
        np.clip(mean, values.min(axis=0), values.max(axis=0), out=mean)
    if values.dtype.kind == "f" and (zero := mean == 0).any():
        # The sum starts from +0, which loses the sign of an agreed -0.
        np.negative(np.abs(mean), out=mean, where=zero & np.signbit(values).all(axis=0))
    return mean


def average(values: Array, weights: Array) -> Array:
    """Return the weighted mean; for integers and bools the nearest one, with ties to even."""
    if values.dtype.kind in "fc":
        return weighted_mean(values, weights)
    if values.dtype.itemsize < 8:
        return np.rint(weighted_mean(values, weights)).astype(values.dtype)
    # A float64 cannot hold every 64-bit integer, so average the distances from a nearby even one.
    low = values.min(axis=0)
    origin = (low - (low & 1)).astype(np.uint64)
    distances = values.astype(np.uint64) - origin
    distance = np.rint(weighted_mean(distances, weights))
    farthest = distances.max(axis=0)
    beyond = distance >= farthest  # Rounding up may have passed the type's largest value.
    exact = np.where(beyond, farthest, np.where(beyond, 0, distance).astype(np.uint64))
    nearest: Array = (origin + exact).astype(values.dtype)
    return nearest


def equal_weights(values: Array) -> Array:
    return np.ones(len(values))
