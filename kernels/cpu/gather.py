"""Gather on the CPU. A negative index is an error; it never counts from the end."""

import math
from collections.abc import Callable
from functools import partial
from typing import cast

import numpy as np

from tfthaw.kernels.cpu.kernel import Kernel
from tfthaw.kernels.cpu.operands import INDEX_DTYPES, plain, plain_indices
from tfthaw.kernels.cpu.simd.gather import GatherKernel
from tfthaw.kernels.dtypes import INT64, Array, DType
from tfthaw.kernels.indexing import Shape, check_choice, check_indices, gather_nd_shape, gather_shape
from tfthaw.kernels.limits import check_tensor_size

Sizes = tuple[int, ...]


def gather(params: Array, indices: Array, *, axis: int = 0, batch_dims: int = 0) -> Array:
    """The slices of `params` along `axis` that the indices name; the first `batch_dims` axes of both are paired."""
    shape = gather_shape(params.shape, indices.shape, axis=axis, batch_dims=batch_dims)
    return _run(partial(bind_gather, axis=axis, batch_dims=batch_dims), params, indices, shape)


def gather_nd(params: Array, indices: Array, *, out_of_range: str = "error") -> Array:
    """The slices of `params` that the tuples along the last axis of `indices` name."""
    shape = gather_nd_shape(params.shape, indices.shape)
    return _run(partial(bind_gather_nd, out_of_range=out_of_range), params, indices, shape)


def bind_gather(
    dtype: DType, index_dtype: DType, params_shape: Sizes, indices_shape: Sizes, *, axis: int = 0, batch_dims: int = 0
) -> Kernel | None:
    """A kernel of the operands [params, indices, out], or None if none is native."""
    if dtype.hasobject or index_dtype not in INDEX_DTYPES:
        return None
    axis %= len(params_shape)
    return GatherKernel(
        math.prod(indices_shape[:batch_dims]),
        math.prod(params_shape[len(indices_shape[:batch_dims]) : axis]),
        (params_shape[axis],),
        math.prod(params_shape[axis + 1 :]) * dtype.itemsize,
        math.prod(indices_shape[batch_dims:]),
        index_dtype == INT64,
        False,
        lambda indices: check_indices(indices, params_shape[axis]),
    )


def bind_gather_nd(
    dtype: DType, index_dtype: DType, params_shape: Sizes, indices_shape: Sizes, *, out_of_range: str = "error"
) -> Kernel | None:
    """A kernel of the operands [params, indices, out], or None if none is native."""
    check_choice("out_of_range", out_of_range, ("error", "zero"))
    if dtype.hasobject or index_dtype not in INDEX_DTYPES:
        return None
    bounds = tuple(params_shape[: indices_shape[-1]])
    return GatherKernel(
        1,
        1,
        bounds,
        math.prod(params_shape[len(bounds) :]) * dtype.itemsize,
        math.prod(indices_shape[:-1]),
        index_dtype == INT64,
        out_of_range == "zero",
        lambda indices: check_indices(indices.reshape(indices_shape), bounds),
    )


def _run(bind: Callable[..., Kernel | None], params: Array, indices: Array, shape: Shape) -> Array:
    usable = plain_indices(indices)
    kernel = bind(params.dtype, usable.dtype, params.shape, indices.shape)
    if kernel is None:  # strings: gather their positions, counted from 1 so that a zero stands for the empty string
        positions = _run(bind, np.arange(1, params.size + 1).reshape(params.shape), indices, shape)
        return np.append(np.array([b""], object), params)[positions.ravel()].reshape(positions.shape)
    sizes = cast(Sizes, shape)
    check_tensor_size(sizes, params.itemsize)
    params = plain(params)
    out = np.empty(sizes, params.dtype)
    kernel(params, usable, out)
    return out
