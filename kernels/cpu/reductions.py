"""Reductions, scans and orderings in NumPy."""

from typing import Any

import numpy as np

from tfthaw.kernels import dtypes
from tfthaw.kernels.cpu.elementwise import BINARY, widen
from tfthaw.kernels.dtypes import Array, DType

UFUNCS: dict[str, np.ufunc] = {
    "sum": np.add,
    "prod": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "all": np.logical_and,
    "any": np.logical_or,
    "logsumexp": np.logaddexp,
}


def identity(reduction: str, dtype: DType) -> Any:
    """What reducing no elements gives."""
    if reduction not in ("min", "max"):
        return UFUNCS[reduction].identity
    lowest, largest = (-np.inf, np.inf) if dtypes.is_float(dtype) else dtypes.finite_range(dtype)
    return largest if reduction == "min" else lowest


def reduce(x: Array, *, reduction: str, axes: tuple[int, ...], keep_dims: bool) -> Any:
    x = widen(x)
    if reduction not in ("sum", "mean"):
        return UFUNCS[reduction].reduce(x, axes, x.dtype, keepdims=keep_dims, initial=identity(reduction, x.dtype))
    count = int(np.prod([x.shape[axis] for axis in axes]))
    accumulator = x.dtype
    if reduction == "mean" and x.dtype.kind == "i":
        accumulator = dtypes.INT64
    elif reduction == "mean" and x.dtype.kind == "u":
        accumulator = np.dtype(np.uint64)
    elif x.dtype == dtypes.FLOAT32 and count > 256:  # NumPy sums pairwise only along a contiguous axis
        accumulator = dtypes.FLOAT64
    sums = np.asarray(np.add.reduce(x, axes, accumulator, keepdims=keep_dims))
    if reduction == "sum" or (count == 0 and dtypes.is_integer(x.dtype)):
        return sums
    return BINARY["div"](sums, np.asarray(count, accumulator))


def arg_reduce(x: Array, *, reduction: str, axis: int, dtype: DType) -> Any:
    if dtypes.is_float(x.dtype):  # TensorFlow passes over NaN
        x = widen(x)
        x = np.where(np.isnan(x), identity(reduction, x.dtype), x)
    return x.argmax(axis) if reduction == "max" else x.argmin(axis)


def scan(x: Array, *, reduction: str, axis: int, exclusive: bool, reverse: bool) -> Array:
    lines = np.moveaxis(widen(x), axis, 0)[:: -1 if reverse else 1]
    running = UFUNCS[reduction].accumulate(lines, 0, lines.dtype)
    if exclusive and len(lines):
        running = np.concatenate([np.full_like(lines[:1], identity(reduction, lines.dtype)), running[:-1]])
    return np.moveaxis(running[:: -1 if reverse else 1], 0, axis)


def top_k(x: Array, k: Array, *, index_dtype: DType) -> tuple[Array, Array]:
    """The largest first; of equal elements, the one with the lower index first."""
    order = x.shape[-1] - 1 - np.argsort(widen(x)[..., ::-1], axis=-1, kind="stable")[..., ::-1][..., : int(k)]
    return np.take_along_axis(x, order, -1), order
