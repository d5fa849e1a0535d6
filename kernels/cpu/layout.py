"""Ops that make or rearrange elements without computing with them, in NumPy. Results may be views."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from tfthaw.kernels.dtypes import Array, DType


def shape(x: Array, *, dtype: DType) -> Array:
    return np.array(x.shape, dtype)


def bitcast(x: Array, *, dtype: DType) -> Array:
    if dtype.itemsize > x.dtype.itemsize:
        return np.ascontiguousarray(x).view(dtype)[..., 0]
    widened = np.ascontiguousarray(x[..., None]).view(dtype)
    return widened if dtype.itemsize < x.dtype.itemsize else widened[..., 0]


def range_length(start: Array, limit: Array, delta: Array) -> int:
    """Worked out in the dtype itself, since rounding decides whether the last element is there."""
    if start.dtype.kind in "iu":
        return len(range(start.item(), limit.item(), delta.item()))
    return int(np.ceil(np.abs((limit - start) / delta)))


def arange(start: Array, limit: Array, delta: Array) -> Array:
    return start + np.arange(range_length(start, limit, delta)).astype(start.dtype) * delta


def broadcast(x: Array, shape: Array) -> Array:
    return np.broadcast_to(x, shape.tolist())


def reshape(x: Array, shape: Array) -> Array:
    sizes = shape.tolist()
    if x.size == 0 and -1 in sizes and 0 in sizes:
        sizes[sizes.index(-1)] = free_size_when_empty(x.shape, sizes)
    return x.reshape(sizes)


def free_size_when_empty(old: tuple[int, ...], new: list[int]) -> int:
    """TensorFlow finds the size for -1 beside a zero by leaving out the zeros of both shapes."""
    return int(np.prod([size for size in old if size]) // np.prod([size for size in new if size > 0]))


def squeeze(x: Array, *, axes: tuple[int, ...]) -> Array:
    return x.squeeze(axes)


def unsqueeze(x: Array, *, axes: tuple[int, ...]) -> Array:
    return np.expand_dims(x, axes)


def transpose(x: Array, *, order: tuple[int, ...]) -> Array:
    return x.transpose(order)


def _view(x: Array, slices: Iterable[slice]) -> Array:
    key: Any = (*slices, ...)  # with the ellipsis, a scalar stays an array
    return x[key]


def strided_slice(x: Array, starts: Array, stops: Array, *, axes: tuple[int, ...], steps: tuple[int, ...]) -> Array:
    key = [slice(None)] * x.ndim
    for axis, start, stop, step in zip(axes, starts.tolist(), stops.tolist(), steps, strict=True):
        key[axis] = slice(start, stop, step)
    return _view(x, key)


def window(x: Array, starts: Array, sizes: Array) -> Array:
    pairs = zip(starts.tolist(), sizes.tolist(), strict=True)
    return _view(x, (slice(start, None if size == -1 else start + size) for start, size in pairs))


def pad(x: Array, paddings: Array, value: Array, *, mode: Any) -> Array:
    if mode != "constant":
        return np.pad(x, paddings, mode) if x.ndim and paddings.any() else x
    pairs = paddings.tolist()
    result = np.full([size + sum(pair) for size, pair in zip(x.shape, pairs, strict=True)], value, x.dtype)
    _view(result, (slice(before, before + size) for size, (before, _) in zip(x.shape, pairs, strict=True)))[...] = x
    return result


def concat(*parts: Array, axis: int) -> Array:
    return np.concatenate(parts, axis)


def split(x: Array, sizes: Array, *, axis: int) -> list[Array]:
    return np.split(x, np.cumsum(sizes).tolist(), axis)[:-1]


def tile(x: Array, multiples: Array) -> Array:
    return np.tile(x, multiples.tolist())
