"""Selectors for the ops that work along one axis: reductions, scans, orderings and one-hot rows."""

import numpy as np

from tfthaw.executor.planning.selection import KernelCall, MatchContext
from tfthaw.graph import guards, ops, sizes
from tfthaw.graph.ir import Node, Value
from tfthaw.graph.matching import before_reshapes, either_way, made_by, scalar
from tfthaw.graph.passes.reductions import adjacent_runs
from tfthaw.graph.sizes import Size
from tfthaw.kernels.cpu.indexed.one_hot import OneHot
from tfthaw.kernels.cpu.indexed.orderings import SearchSorted, TopK
from tfthaw.kernels.cpu.numeric.scans import Scan
from tfthaw.kernels.cpu.runtime.operands import INDEX_DTYPES
from tfthaw.kernels.cpu.simd.lines.axis_reductions import ArgReduce, Reduce
from tfthaw.kernels.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, is_half

FLOATS = (FLOAT32, FLOAT64)
NUMBERS = (*FLOATS, INT32, INT64, np.dtype(np.uint8))  # those of runtime/numbers.pxd
ORDERED = (*NUMBERS, BOOL)
REDUCIBLE = {"mean": FLOATS, "any": (BOOL,), "all": (BOOL,), "min": ORDERED, "max": ORDERED}


def _blocks(x: Value, first: int, end: int) -> tuple[Size, Size, Size]:
    return sizes.product(x.sizes[:first]), sizes.product(x.sizes[first:end]), sizes.product(x.sizes[end:])


def _around(x: Value, axis: int) -> tuple[Size, Size, Size]:
    return _blocks(x, axis % x.rank, axis % x.rank + 1)


def reduce(node: Node, context: MatchContext) -> KernelCall | None:
    (x,), reduction = node.inputs, node.attrs["reduction"]
    run, *others = adjacent_runs(x, node.attrs["axes"]) or [range(0)]
    if others or x.dtype not in REDUCIBLE.get(reduction, NUMBERS):
        return None
    return KernelCall(Reduce(reduction, x.dtype, *_blocks(x, run.start, run.stop)), [x])


def arg_reduce(node: Node, context: MatchContext) -> KernelCall | None:
    (x,), (result,) = node.inputs, node.outputs
    outer, length, inner = _around(x, node.attrs["axis"])
    if x.dtype not in ORDERED or result.dtype not in INDEX_DTYPES:
        return None
    if inner != 1 and not guards.can_assume_at_most(length, np.iinfo(INT32).max):
        return None
    return KernelCall(ArgReduce(node.attrs["reduction"], x.dtype, result.dtype, outer, length, inner), [x])


def scan(node: Node, context: MatchContext) -> KernelCall | None:
    (x,), attrs = node.inputs, node.attrs
    if x.dtype not in (FLOATS if attrs["reduction"] == "logsumexp" else NUMBERS) and not is_half(x.dtype):
        return None
    kernel = Scan(attrs["reduction"], x.dtype, *_around(x, attrs["axis"]), attrs["exclusive"], attrs["reverse"])
    return KernelCall(kernel, [x])


def top_k(node: Node, context: MatchContext) -> KernelCall | None:
    x, indices = node.inputs[0], node.outputs[1]
    if x.dtype not in ORDERED or indices.dtype not in INDEX_DTYPES:
        return None
    return KernelCall(TopK(x.dtype, indices.dtype, *_around(x, -1)[:2], indices.sizes[-1]), [x])


def searchsorted(node: Node, context: MatchContext) -> KernelCall | None:
    rows, values = node.inputs
    if rows.dtype not in ORDERED:
        return None
    kernel = SearchSorted(rows.dtype, rows.sizes[0], rows.sizes[1], values.sizes[1], node.attrs["right"])
    return KernelCall(kernel, node.inputs)


def _counts_from_zero(value: Value) -> bool:
    if value.const is not None:
        return np.array_equal(value.const.ravel(), np.arange(value.const.size))
    counting = made_by(before_reshapes(value), ops.range_)
    return counting is not None and [scalar(each) for each in counting.inputs[::2]] == [0, 1]


def one_hot(node: Node, context: MatchContext) -> KernelCall | None:
    """A choice between two scalars, by whether a column of indices equals the count along the last axis."""
    (hot, on, off), (result,) = node.inputs, node.outputs
    if on.size != 1 or off.size != 1 or result.dtype.itemsize > 8 or not result.rank or not context.producer(hot):
        return None
    rows, depth, _ = _around(result, -1)
    for indices, classes in either_way(hot, "equal"):
        is_column = indices.dtype in INDEX_DTYPES and indices.sizes[-1:] in ((), (1,)) and indices.element_count == rows
        if is_column and classes.sizes[-1:] == (depth,) == (classes.element_count,) and _counts_from_zero(classes):
            return KernelCall(OneHot(result.dtype, indices.dtype, rows, depth), [indices, on, off])
    return None
