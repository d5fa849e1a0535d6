"""Reductions that have no kernel in their dtype, in ops that have one."""

import functools
import operator

import numpy as np

from tfthaw.graph import guards, ops, sizes
from tfthaw.graph.ir import Node, Value
from tfthaw.kernels import dtypes
from tfthaw.kernels.dtypes import INT32, INT64

LONGEST_UNROLLED_AXIS = 16
MOST_BYTES_IN_INT32 = 2**23


def has_other_form(node: Node) -> bool:
    if node.op is not ops.reduce or node.inputs[0].shape is None:
        return False
    (x,), axes = node.inputs, node.attrs["axes"]
    if dtypes.is_complex(x.dtype):
        return len(axes) == 1 and x.dims[axes[0]] in range(2, LONGEST_UNROLLED_AXIS + 1)
    return node.attrs["reduction"] == "mean" and np.can_cast(x.dtype, INT64)


def in_other_form(node: Node, x: Value) -> Value:
    return (_slice_by_slice if dtypes.is_complex(x.dtype) else _integer_mean)(x, **node.attrs)


def _integer_mean(x: Value, reduction: str, axes: tuple[int, ...], keep_dims: bool) -> Value:
    terms = sizes.product([x.sizes[axis] for axis in axes])
    wide = INT32 if x.dtype.itemsize == 1 and guards.can_assume_at_most(terms, MOST_BYTES_IN_INT32) else INT64
    total = ops.cast(ops.reduce(ops.cast(x, dtype=wide), reduction="sum", axes=axes, keep_dims=keep_dims), dtype=INT64)
    count = ops.apply("maximum", ops.as_index(ops.total([ops.dim(x, axis) for axis in axes])), 1)
    return ops.cast(ops.apply("div", total, count), dtype=x.dtype)


def _slice_by_slice(x: Value, reduction: str, axes: tuple[int, ...], keep_dims: bool) -> Value:
    slices = [x[(*[slice(None)] * axes[0], slice(k, k + 1))] for k in range(x.dims[axes[0]] or 0)]
    whole = functools.reduce(operator.mul if reduction == "prod" else operator.add, slices)
    whole = whole / len(slices) if reduction == "mean" else whole
    return whole if keep_dims else ops.squeeze(whole, axes=axes)
