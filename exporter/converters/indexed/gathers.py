"""Ops that follow or find indices."""

from collections.abc import Sequence

import numpy as np

from tfthaw.exporter.converters.checks import checked, checked_tuples
from tfthaw.exporter.converters.indexed.indices import is_never_negative, size_along, source_of_size, tuple_length
from tfthaw.exporter.nodes import call, call_multiple
from tfthaw.exporter.registry import converts
from tfthaw.exporter.target import runtime
from tfthaw.graph import ops
from tfthaw.graph.decompositions.rounds import rounds_by_sorting
from tfthaw.graph.ir import Value
from tfthaw.graph.matching import made_by
from tfthaw.graph.ops.indexed import rounds
from tfthaw.graph.ops.shaping import Size
from tfthaw.graph.types import TensorType, Type
from tfthaw.kernels import dtypes


def take(params: Value, indices: Value, axis: int = 0) -> Value:
    """A gather whose indices are known to be in range."""
    if params.dtype == dtypes.STRING and axis < params.rank - 1:  # onnxruntime copies only the first string of a row
        places = ops.reshape(ops.iota(ops.total(ops.sizes(params))), ops.shape(params))
        return take(ops.reshape(params, [-1]), take(places, indices, axis))
    result = TensorType(params.dtype, (*params.dims[:axis], *indices.dims, *params.dims[axis + 1 :]))
    return call("Gather", params, indices, result=result, axis=axis)


def _slice_at(params: Value, index: Value, axis: int) -> Value:
    """An index that is out of range gives an empty slice, which cannot be squeezed. That takes the fewest nodes."""
    start = ops.as_index(index)[None]
    start = start if is_never_negative(index) else ops.where(start < 0, 2**62, start)
    before, after = params.dims[:axis], params.dims[axis + 1 :]
    row = call("Slice", params, start, start + 1, [axis], result=TensorType(params.dtype, (*before, None, *after)))
    return ops.squeeze(row, axes=(axis,))


def _size_from_source(sizes: Value, index: Value) -> Size | None:
    node = made_by(sizes, ops.shape)
    if (
        node is None
        or index.const is None
        or index.shape != ()
        or not 0 <= index.item() < len(node.inputs[0].shape or ())
    ):
        return None
    source, axis = source_of_size(node.inputs[0], index.item())
    return None if source is node.inputs[0] else ops.dim(source, axis)


@converts(ops.gather)
def gather(params: Value, indices: Value, *, axis: int, batch_dims: int) -> Value:
    if (size := _size_from_source(params, indices)) is not None:
        return ops.cast(size, dtype=params.dtype)
    is_decided = indices.const is not None and params.dims[axis] is not None
    if indices.shape == () and not is_decided and runtime() != "tensorrt":
        return _slice_at(params, indices, axis)
    indices = checked(indices, size_along(params, axis))
    if not batch_dims:
        return take(params, indices, axis)
    # Join the batch axes to the indexed one, and add to each index where its batch starts.
    batch_dims += indices.rank if batch_dims < 0 else 0
    sizes = ops.sizes(params)
    batch, between, size, after = sizes[:batch_dims], sizes[batch_dims:axis], sizes[axis], sizes[axis + 1 :]
    indices = ops.as_index(indices)
    starts = ops.reshape(ops.iota(ops.total(batch)) * size, ops.vector([*batch, *[1] * (indices.rank - batch_dims)]))
    rows = ops.transpose(params, order=ops.move_axis(params.rank, axis, batch_dims))
    found = take(ops.reshape(rows, ops.vector([ops.total([*batch, size]), *between, *after])), indices + starts)
    inner, end = range(batch_dims, indices.rank), indices.rank + len(between)
    return ops.transpose(found, order=(*range(batch_dims), *range(indices.rank, end), *inner, *range(end, found.rank)))


def tuples_in_range(indices: Value, bounds: Sequence[Value | int]) -> Value:
    return ops.reduce((indices >= 0) & (indices < ops.vector(bounds)), reduction="all", axes=(-1,))


def row_numbers(indices: Value, bounds: Sequence[Value | int]) -> Value:
    """The row-major positions of int64 index tuples."""
    numbers, *columns = ops.split(ops.reshape(indices, [-1, len(bounds)]), [1] * len(bounds), axis=1)
    for column, bound in zip(columns, bounds[1:], strict=True):
        numbers = numbers * bound + column
    return ops.reshape(numbers, [-1])


@converts(ops.gather_nd)
def gather_nd(params: Value, indices: Value, *, out_of_range: str, result: Type) -> Value:
    if out_of_range == "error" and indices.dims[-1] is None:
        return call("GatherND", params, checked(indices, ops.shape(params)[: ops.dim(indices, -1)]), result=result)
    depth, sizes = tuple_length(indices), ops.sizes(params)
    if out_of_range == "error" and depth:
        return call("GatherND", params, checked_tuples(indices, sizes[:depth]), result=result)
    shape = ops.vector([*ops.sizes(indices)[:-1], *sizes[depth:]])
    if not depth:
        return ops.broadcast(params, shape)
    indices, count = ops.as_index(indices), ops.total(sizes[:depth])
    rows = ops.reshape(params, ops.vector([count, *sizes[depth:]]))
    rows = ops.concat(rows, ops.zeros([1, *sizes[depth:]], params.dtype), axis=0)
    inside = ops.reshape(tuples_in_range(indices, sizes[:depth]), [-1])
    return ops.reshape(take(rows, ops.where(inside, row_numbers(indices, sizes[:depth]), count)), shape)


@converts(ops.nonzero)
def nonzero(x: Value) -> Value:
    mask = ops.cast(x, dtype=dtypes.BOOL)
    if x.shape == ():
        return ops.nonzero(mask[None])[:, :0]
    found = call("NonZero", mask, result=TensorType(dtypes.INT64, (None if x.shape is None else x.rank, None)))
    return ops.transpose(found, order=(1, 0))


def native_unique(x: Value, *, in_order_of_appearance: bool) -> Sequence[Value]:
    """A vector's distinct elements, the first place of each, each element's place among them, and their counts."""
    counted = TensorType(dtypes.INT64, (None,))
    results = [TensorType(x.dtype, (None,)), counted, TensorType(dtypes.INT64, x.shape), counted]
    return call_multiple("Unique", [x], results, sorted=int(not in_order_of_appearance))


@converts(ops.unique)
def unique(x: Value) -> Sequence[Value]:
    keys = x
    if dtypes.is_float(x.dtype):  # each NaN is distinct, and would upset a search by comparison
        is_nan = ops.apply("is_nan", x)
        codes = native_unique(ops.where(is_nan, 0, x), in_order_of_appearance=False)[2]
        keys = ops.where(is_nan, -1 - ops.iota(ops.dim(x, 0)), codes)
    distinct, firsts, places, counts = native_unique(keys, in_order_of_appearance=True)
    return distinct if keys is x else take(x, firsts), places, counts


converts(rounds)(rounds_by_sorting)


@converts(ops.searchsorted)
def searchsorted(rows: Value, values: Value, *, right: bool) -> Value:
    """A binary search, which finds the bits of each place from the highest down."""
    size = ops.as_index(ops.dim(rows, 1))
    padded = ops.pad(rows, [[0, 0], [1, 0]], ops.constant(0, rows.dtype))

    def probe(found: Value, step: Value) -> list[Value]:
        further = ops.apply("minimum", found + step, size)
        seen = call("GatherElements", padded, further, result=values.type, axis=1)
        passed = ~(values < seen) if right else seen < values
        return [ops.where(passed, further, found), step / 2]

    powers = ops.constant(2 ** np.arange(62))
    first = ops.reduce(ops.where(powers <= size, powers, 0), reduction="max", axes=(0,))
    return ops.loop(lambda _, step: step > 0, probe, [ops.zeros(ops.shape(values), dtypes.INT64), first])[0]
