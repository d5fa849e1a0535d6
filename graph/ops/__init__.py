"""The functions that build core ops. The general ones are gathered here; the others are imported by module."""

from tfthaw.graph.builder import as_value, constant
from tfthaw.graph.ops.algebra import matmul
from tfthaw.graph.ops.control import attempt, branch, fail, loop, require, stop_gradient
from tfthaw.graph.ops.elementwise import apply, binary, cast, compare, select, unary, where
from tfthaw.graph.ops.host import host
from tfthaw.graph.ops.indexed import gather, gather_nd, nonzero, scatter, searchsorted, segment_reduce, unique
from tfthaw.graph.ops.layout import (
    broadcast,
    concat,
    pad,
    reshape,
    slice_,
    split,
    squeeze,
    tile,
    transpose,
    unsqueeze,
    window,
)
from tfthaw.graph.ops.reductions import arg_reduce, reduce, scan, top_k
from tfthaw.graph.ops.shaping import as_index, dim, fill, iota, move_axis, sizes, stack, subscript, total, vector, zeros
from tfthaw.graph.ops.values import bitcast, ensure_shape, range_, shape, with_rank

__all__ = [
    "apply",
    "arg_reduce",
    "as_index",
    "as_value",
    "attempt",
    "binary",
    "bitcast",
    "branch",
    "broadcast",
    "cast",
    "compare",
    "concat",
    "constant",
    "dim",
    "ensure_shape",
    "fail",
    "fill",
    "gather",
    "gather_nd",
    "host",
    "iota",
    "loop",
    "matmul",
    "move_axis",
    "nonzero",
    "pad",
    "range_",
    "reduce",
    "require",
    "reshape",
    "scan",
    "scatter",
    "searchsorted",
    "segment_reduce",
    "select",
    "shape",
    "sizes",
    "slice_",
    "split",
    "squeeze",
    "stack",
    "stop_gradient",
    "subscript",
    "tile",
    "top_k",
    "total",
    "transpose",
    "unary",
    "unique",
    "unsqueeze",
    "vector",
    "where",
    "window",
    "with_rank",
    "zeros",
]
