"""Reductions, scans, orderings and histograms."""

from typing import cast

import numpy as np

from tfthaw.errors import GraphError, ShapeError
from tfthaw.graph import ops
from tfthaw.graph.decompositions import general_forms
from tfthaw.graph.ir import Value
from tfthaw.graph.matching import made_by, scalar
from tfthaw.graph.ops.elementwise import conjugate
from tfthaw.graph.ops.reductions import Reduction, Running
from tfthaw.graph.types import merge_shapes
from tfthaw.importer.tensorflow.lowering.numeric.math import shaped_like
from tfthaw.importer.tensorflow.registry import NodeContext, lowers
from tfthaw.kernels import dtypes
from tfthaw.kernels.dtypes import DType

SCANS: dict[str, Running] = {"Cumsum": "sum", "Cumprod": "prod", "CumulativeLogsumexp": "logsumexp"}


def _are_all_axes(axes: Value, x: Value) -> bool:
    """Whether they are range(rank(x)), which is how TensorFlow reduces all of a tensor of unknown rank."""
    counting = made_by(axes, ops.range_)
    if counting is None or [scalar(each) for each in counting.inputs[::2]] != [0, 1]:
        return False
    source = counting.inputs[1]
    for op in (ops.cast, ops.gather, ops.shape, ops.shape):
        if (node := made_by(source, op)) is None:
            return False
        source = node.inputs[0]
    return source is x


@lowers("Sum", "Mean", "Prod", "Min", "Max", "All", "Any")
def reduction(x: Value, axes: Value, *, keep_dims: bool, node: NodeContext) -> Value:
    if axes.size == 0:
        return x
    if x.shape is None and not keep_dims and _are_all_axes(axes, x):
        return ops.reduce(ops.reshape(x, [-1]), reduction=cast(Reduction, node.op.lower()), axes=(0,))
    if general_forms.are_needed_for(axes):
        return general_forms.reduce(x, axes, cast(Reduction, node.op.lower()), keep_dims)
    return ops.reduce(x, reduction=cast(Reduction, node.op.lower()), axes=axes.ints(), keep_dims=keep_dims)


@lowers()
def EuclideanNorm(x: Value, axes: Value, *, keep_dims: bool) -> Value:
    wide = ops.widen(x)
    squares = ops.reduce(wide * conjugate(wide), reduction="sum", axes=axes.ints(), keep_dims=keep_dims)
    if dtypes.is_integer(x.dtype):
        squares = ops.cast(squares, dtype=dtypes.FLOAT64)
    return ops.cast(ops.apply("sqrt", squares), dtype=x.dtype)


@lowers("ArgMin")
def ArgMax(x: Value, axis: Value, *, output_type: DType, node: NodeContext) -> Value:
    return ops.arg_reduce(x, reduction="min" if node.op == "ArgMin" else "max", axis=axis.item(), dtype=output_type)


@lowers(*SCANS)
def scan(x: Value, axis: Value, *, exclusive: bool, reverse: bool, node: NodeContext) -> Value:
    return ops.scan(x, reduction=SCANS[node.op], axis=axis.item(), exclusive=exclusive, reverse=reverse)


@lowers(ignore=["sorted"])  # any order will do when it is false
def TopKV2(x: Value, k: Value, *, index_type: DType) -> tuple[Value, ...]:
    return ops.top_k(x, k, index_dtype=index_type)


@lowers(ignore=["sorted"])
def TopK(x: Value, *, k: int) -> tuple[Value, ...]:
    return ops.top_k(x, ops.as_value(k))


@lowers(ignore=["recall_target", "reduction_input_size_override"])
def ApproxTopK(x: Value, *, k: int, reduction_dimension: int, is_max_k: bool) -> list[Value]:
    """Exact, as TensorFlow's is on a CPU."""
    lines = ops.transpose(x if is_max_k else -x, order=ops.move_axis(x.rank, reduction_dimension, -1))
    values, indices = ops.top_k(lines, ops.as_value(k))
    back = ops.move_axis(x.rank, -1, reduction_dimension)
    return [ops.transpose(values if is_max_k else -values, order=back), ops.transpose(indices, order=back)]


@lowers()
def NthElement(x: Value, n: Value, *, reverse: bool) -> Value:
    n, length = ops.as_index(ops.with_rank(n, 0, "n")), ops.dim(x, -1)
    ops.require((n >= 0) & (n < length), "n must be an index into the last axis, but is", n)
    largest, _ = ops.top_k(x, n + 1 if reverse else length - n)
    return largest[..., -1:][..., 0]  # the CPU needs no sort for such a slice


@lowers()
def InTopKV2(predictions: Value, targets: Value, k: Value) -> Value:
    """Ties count in the target's favour. A target out of range, or a row that is not finite, gives false."""
    predictions, targets = ops.with_rank(predictions, 2, "predictions"), ops.with_rank(targets, 1, "targets")
    merge_shapes(predictions.dims[:1], targets.shape, "there must be one target for each row of predictions")
    rows, targets = ops.iota(ops.dim(predictions, 0)), ops.as_index(targets)
    score = ops.gather_nd(predictions, ops.stack([rows, targets], axis=1), out_of_range="zero")
    # The difference is NaN for what is not finite, and so then is the count.
    marks = ops.cast(predictions > score[:, None], dtype=predictions.dtype) + (predictions - predictions)
    better = ops.reduce(marks, reduction="sum", axes=(1,))
    return (better < ops.cast(k, dtype=better.dtype)) & (targets >= 0) & (targets < ops.dim(predictions, 1))


@lowers()
def InTopK(predictions: Value, targets: Value, *, k: int) -> Value:
    return InTopKV2(predictions, targets, ops.constant(k))


@lowers("UpperBound")
def LowerBound(rows: Value, values: Value, *, out_type: DType, node: NodeContext) -> Value:
    return ops.cast(ops.searchsorted(rows, values, right=node.op == "UpperBound"), dtype=out_type)


@lowers()
def Bucketize(x: Value, *, boundaries: tuple[float, ...]) -> Value:
    if list(boundaries) != sorted(boundaries):
        raise GraphError(f"boundaries must be sorted: {list(boundaries)}")
    dtype = dtypes.FLOAT64 if x.dtype == dtypes.FLOAT64 else dtypes.FLOAT32  # what C++ compares them in
    edges = ops.constant(np.array([boundaries], np.float32), dtype)
    buckets = ops.searchsorted(edges, ops.reshape(ops.cast(x, dtype=dtype), [1, -1]), right=True)
    return ops.reshape(ops.cast(buckets, dtype=dtypes.INT32), ops.shape(x))


def _tally(bins: Value, size: Value, weights: Value, binary: bool = False) -> Value:
    """For each row of `bins`, the total weight in each of the first `size` bins. No weights count as ones."""
    ops.require(bins >= 0, "the values to count must not be negative")
    size = ops.as_index(ops.with_rank(size, 0, "size"))
    bins = bins if bins.rank == 1 and bins.dtype == dtypes.INT32 else ops.as_index(bins)
    shape = [*ops.sizes(bins)[:-1], size]
    if bins.rank == 2:
        bins = ops.where(bins < size, bins + ops.iota(shape[0])[:, None] * size, -1)
    if binary or 0 in weights.dims:
        weights = ops.constant(1, weights.dtype)
    elif weights.size is None:  # they may yet turn out to be none
        count = ops.as_index(ops.total(ops.sizes(bins)))
        missing = ops.where(ops.apply("equal", ops.as_index(ops.total(ops.sizes(weights))), 0), count, 0)
        weights = ops.concat(ops.reshape(weights, [-1]), ops.fill([missing], 1, weights.dtype), axis=0)
        weights = ops.reshape(weights, ops.shape(bins))
    else:
        weights = ops.reshape(weights, ops.shape(bins))
    empty = ops.zeros([ops.total(shape)], weights.dtype)
    totals = ops.scatter(empty, bins, weights, combiner="replace" if binary else "add", out_of_range="drop")
    return ops.reshape(totals, ops.vector(shape))


@lowers()
def Bincount(values: Value, size: Value, weights: Value) -> Value:
    return _tally(ops.reshape(values, [-1]), size, weights)


@lowers()
def DenseBincount(values: Value, size: Value, weights: Value, *, binary_output: bool) -> Value:
    if values.rank > 2:
        raise ShapeError(f"the values to count must have rank 2 or less, not {values.type}")
    if weights.size:
        values = shaped_like(values, weights)
    return _tally(values if values.rank else values[None], size, weights, binary_output)


@lowers()
def HistogramFixedWidth(values: Value, value_range: Value, count: Value, *, dtype: DType) -> Value:
    value_range = ops.ensure_shape(value_range, shape=(2,), rule="value_range must be a pair")
    lowest, largest = value_range[0], value_range[1]
    ops.require(lowest < largest, "value_range must rise, but is", value_range)
    ops.require(count > 0, "nbins must be positive, but is", count)
    ops.require(ops.apply("equal", values, values), "the values of a histogram must not be NaN")
    offsets = ops.apply("maximum", ops.reshape(values, [-1]), lowest) - lowest
    offsets, span, bins = (ops.cast(each, dtype=dtypes.FLOAT64) for each in (offsets, largest - lowest, count))
    return _tally(ops.apply("minimum", offsets / (span / bins), bins - 1), count, ops.zeros([0], dtype))
