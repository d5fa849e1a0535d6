"""Ops that follow or find indices. A negative index never wraps."""

from collections.abc import Callable
from typing import Any, Literal

from tfthaw.errors import ShapeError
from tfthaw.graph import guards, size_folding
from tfthaw.graph.builder import as_value, core_op, multiple_core_op
from tfthaw.graph.checks import check_integer, common_dtype, integer_in, sizes_of_rank
from tfthaw.graph.ir import Operand, Value
from tfthaw.graph.sizes import new_size
from tfthaw.graph.types import Sizes, TensorType, Type, merge_shapes, normalise_axis
from tfthaw.kernels import dtypes, indexing
from tfthaw.kernels.cpu.indexed import gather as gather_kernels
from tfthaw.kernels.cpu.indexed import positions, searching, segments
from tfthaw.kernels.cpu.indexed import scatter as scatter_kernels
from tfthaw.kernels.dtypes import Array

# The name of one of the kernels' combiners, or a function of (stored, update) arrays such as a compiled region.
Combiner = str | Callable[[Array, Array], Any]

SegmentReduction = Literal["sum", "prod", "min", "max", "mean"]

OutOfRange = Literal["error", "drop", "drop_negative"]


@core_op(gather_kernels.gather, moves=slice(1), symbolic=True)
def gather(params: Value, indices: Operand, *, axis: int = 0, batch_dims: int = 0) -> Type | Value:
    indices = as_value(indices)
    check_integer(indices, "indices")
    if axis != normalise_axis(axis, params.rank):
        return gather(params, indices, axis=axis + params.rank, batch_dims=batch_dims)
    indexing.gather_shape(params.dims, indices.dims, axis=axis, batch_dims=batch_dims)
    paired = batch_dims + indices.rank if batch_dims < 0 else batch_dims
    leading: tuple[Sizes, Sizes] = params.sizes[:paired], indices.sizes[:paired]
    batch = merge_shapes(*leading, "params and indices must have the same batch sizes") or ()
    return TensorType(
        params.dtype, batch + params.sizes[paired:axis] + indices.sizes[paired:] + params.sizes[axis + 1 :]
    )


@core_op(gather_kernels.gather_nd, symbolic=True)
def gather_nd(params: Value, indices: Value, *, out_of_range: Literal["error", "zero"] = "error") -> Type:
    """The last axis of `indices` holds index tuples. With out_of_range="zero", a bad one gives zeros."""
    check_integer(indices, "indices")
    depth = guards.fixed(indices.sizes[-1]) if indices.dims else 0
    if depth is None:
        return TensorType(params.dtype)
    indexing.gather_nd_shape(params.dims, indices.dims and (*indices.dims[:-1], depth))
    return TensorType(params.dtype, indices.sizes[:-1] + params.sizes[depth:])


def check_scatter(target: Type, indices: Value, updates: Value, combiner: Combiner, axis: int, vectors: bool) -> None:
    if not callable(combiner):
        indexing.check_combiner(combiner, target.dtype)
    check_integer(indices, "indices")
    if updates.dtype != target.dtype:
        raise ShapeError(f"updates must have the target's dtype: the target is {target}, updates {updates.type}")
    if target.shape is None or target.sizes is None or indices.shape is None or updates.shape is None:
        guards.leave_unproved()
        return
    depth = guards.fixed(indices.sizes[-1]) if vectors and indices.shape else 1
    tuples = (*indices.shape[:-1], depth) if vectors and indices.shape else indices.shape
    indexing.check_scatter_shapes(target.shape, tuples, updates.shape, axis=axis, vectors=vectors)
    if updates.shape and depth is not None:
        axis %= len(target.shape)
        expected = target.sizes[:axis] + indices.sizes[: indices.rank - vectors] + target.sizes[axis + depth :]
        merge_shapes(updates.type.sizes, expected, "there must be a slice of updates for each index")


@core_op(scatter_kernels.scatter, on_sizes=size_folding.scatter, symbolic=True)
def scatter(
    target: Value,
    indices: Value,
    updates: Value,
    *,
    combiner: Combiner = "add",
    axis: int = 0,
    vectors: bool = False,
    out_of_range: OutOfRange = "error",
) -> Type:
    """A copy of `target` with the updates combined into it in index order. A scalar update broadcasts.

    With `vectors`, the last axis of `indices` holds tuples that address the axes from `axis` on. `out_of_range` is
    "error", "drop" or "drop_negative". See also state.scatter_into.
    """
    check_scatter(target.type, indices, updates, combiner, axis, vectors)
    return target.type


@core_op(segments.segment_reduce, sizes=(2,), kinds="iufc", symbolic=True)
def segment_reduce(data: Value, ids: Value, count: Value | None = None, *, reduction: SegmentReduction) -> Type:
    """The "sum", "prod", "min", "max" or "mean" of runs of rows, by sorted ids. Unsorted ids need a scatter."""
    check_integer(ids, "segment ids")
    if not data.dims:
        raise ShapeError(f"the data of a segment reduction must have rank 1 or more, not {data.type}")
    merge_shapes(sizes_of_rank(ids, 1, "segment ids"), data.sizes[:1], "there must be one segment id for each row")
    rows = None
    if count is not None:
        rows = integer_in(count)
    elif ids.const is not None:
        rows = max(int(ids.const[-1]) + 1, 0) if ids.const.size else 0
    return TensorType(data.dtype, (rows, *data.sizes[1:]))


@core_op(positions.nonzero, symbolic=True)
def nonzero(x: Value) -> Type:
    """A row of coordinates for each element that is true or not zero."""
    return TensorType(dtypes.INT64, (None, None if x.shape is None else x.rank))


@multiple_core_op(searching.unique, symbolic=True)
def unique(x: Value) -> tuple[Type, Type, Type]:
    """A vector's distinct elements in order of appearance, each element's place among them, and their counts."""
    dims = sizes_of_rank(x, 1, "the operand")
    distinct = (new_size(),)
    return TensorType(x.dtype, distinct), TensorType(dtypes.INT64, dims), TensorType(dtypes.INT64, distinct)


@multiple_core_op(searching.rounds, symbolic=True)
def rounds(indices: Value) -> tuple[Type, Type]:
    """A vector's positions in rounds, and the splits between those. Round k has the k-th position of each index.

    It is only for a loop that updates rows in every round in turn: the CPU puts one step in place of that.
    """
    check_integer(indices, "indices")
    return TensorType(dtypes.INT64, sizes_of_rank(indices, 1, "the indices")), TensorType(dtypes.INT64, (new_size(),))


@core_op(searching.searchsorted, symbolic=True)
def searchsorted(rows: Value, values: Value, *, right: bool) -> Type:
    """Where each of a row of values would go in the matching sorted row."""
    common_dtype(rows, values)
    dims = sizes_of_rank(values, 2, "the values")
    merge_shapes(sizes_of_rank(rows, 2, "the sorted rows")[:1], dims[:1], "both operands must have as many rows")
    return TensorType(dtypes.INT64, dims)
