"""Scatters and segment reductions.

ONNX leaves repeated indices undefined unless they are reduced, and onnxruntime's ScatterND races on them even then.
So ScatterND only ever gets distinct indices, and the others go to ScatterElements, which folds them in order.
"""

import math
from collections.abc import Callable

from tfthaw.errors import UnsupportedError
from tfthaw.exporter.converters.checks import checked, checked_tuples
from tfthaw.exporter.converters.indexed.gathers import native_unique, row_numbers, take, tuples_in_range
from tfthaw.exporter.converters.indexed.indices import are_distinct, size_along, tuple_length
from tfthaw.exporter.converters.indexed.row_sums import reduce_elements, reduce_in_layers, shares_layers, suits_layers
from tfthaw.exporter.converters.numeric.native import native_reduce, native_top_k
from tfthaw.exporter.nodes import call
from tfthaw.exporter.registry import converts
from tfthaw.exporter.target import opset, runtime
from tfthaw.graph import ops
from tfthaw.graph.computation import Computation
from tfthaw.graph.ir import Value
from tfthaw.graph.matching import made_by, scalar
from tfthaw.graph.ops.indexed import Combiner
from tfthaw.kernels import dtypes
from tfthaw.kernels.cpu.numeric.reductions import identity

Combine = Callable[[Value, Value], Value]

# ScatterElements' name for each combiner, and the opset that brought it.
_REDUCTIONS = {"add": ("add", 16), "mul": ("mul", 16)}
_REDUCTIONS |= {name: (name[:3], 18) for name in ("min", "max", "minimum", "maximum")}
_FEW = 1024  # updates, for which it does not pay to look for NaN first


def _combine(combiner: Combiner) -> Combine:
    if isinstance(combiner, Computation):
        return lambda stored, update: ops.broadcast(combiner.build(stored, update)[0], ops.shape(update))
    if not isinstance(combiner, str):
        raise UnsupportedError("the combiner of this scatter is a Python function")
    if combiner == "replace":
        return lambda stored, update: update
    if combiner in ("min", "max"):
        wins = "less" if combiner == "min" else "greater"
        return lambda stored, update: ops.where(ops.apply(wins, update, stored), update, stored)
    return lambda stored, update: ops.apply(combiner, stored, update)


def _store(target: Value, tuples: Value, updates: Value) -> Value:
    return call("ScatterND", target, tuples, updates, result=target.type)


def _scatter_distinct(target: Value, tuples: Value, updates: Value, combine: Combine) -> Value:
    stored = call("GatherND", target, tuples, result=updates.type)
    return _store(target, tuples, combine(stored, updates))


def _scatter_in_rounds(rows: Value, ids: Value, updates: Value, combine: Combine) -> Value:
    """For any combiner: round k applies the k-th update of every row that has so many."""
    order = native_top_k(ids, ops.dim(ids, 0), largest=False)[1]
    distinct, _, _, counts = native_unique(ids, in_order_of_appearance=False)
    starts = ops.scan(counts, reduction="sum", axis=0, exclusive=True)

    def step(values: Value, active: Value, round: Value) -> list[Value]:
        batch = take(updates, take(order, take(starts, active) + round))
        values = _scatter_distinct(values, active[:, None], batch, combine)
        return [values, take(active, ops.nonzero(take(counts, active) > round + 1)[:, 0]), round + 1]

    initial = [take(rows, distinct), ops.iota(ops.dim(distinct, 0)), ops.as_index(0)]
    values = ops.loop(lambda _, active, __: ops.dim(active, 0) > ops.as_index(0), step, initial)[0]
    return _store(rows, ops.as_index(distinct)[:, None], values)


def _replace_rows(rows: Value, ids: Value, updates: Value) -> Value:
    """Each row is taken from its last update, if it has any."""
    count = size_along(rows, 0)
    sources = reduce_elements(ops.iota(count), ids, ops.iota(ops.dim(ids, 0)) + count, "max")
    return take(ops.concat(rows, updates, axis=0), sources)


def _extreme_rows(rows: Value, ids: Value, updates: Value, combiner: str, is_sorted: bool) -> Value:
    """onnxruntime's min and max treat NaN in their own way, so they never see one."""
    reduction = combiner[:3]

    def with_nan() -> list[Value]:
        incoming = ops.apply("is_nan", updates)
        result = reduce_elements(rows, ids, ops.where(incoming, identity(reduction, rows.dtype), updates), reduction)
        spoilt = ops.apply("is_nan", rows)
        if combiner != reduction:
            spoilt = ops.cast(reduce_elements(spoilt, ids, incoming, "max"), dtype=dtypes.BOOL)
        return [ops.where(spoilt, math.nan, result)]

    if runtime() is not None or (updates.size or _FEW) < _FEW:
        return with_nan()[0]
    total = sum((native_reduce(x, "L1", tuple(range(x.rank))) for x in (rows, updates)), ops.constant(0, rows.dtype))
    # Layers are made outside the branch, where other scatters can use them too.
    layered = reduce_in_layers(rows, ids, updates, reduction) if is_sorted or suits_layers(updates) else None
    (result,) = ops.branch(
        ops.apply("is_nan", total), [lambda: [layered or reduce_elements(rows, ids, updates, reduction)], with_nan]
    )
    assert result is not None
    return result


def _scatter_rows(rows: Value, ids: Value, updates: Value, combiner: Combiner, is_sorted: bool) -> Value:
    """`ids` is a vector of indices that are in range. With `is_sorted`, another scatter sorts them."""
    dtype = rows.dtype
    if combiner == "replace" and opset() >= 18:
        return _replace_rows(rows, ids, updates)
    if combiner == "sub":
        combiner, updates = "add", -updates
    if dtype == dtypes.BOOL and combiner in ("add", "mul"):
        combiner = "max" if combiner == "add" else "min"
    reduction, since = _REDUCTIONS.get(combiner, ("", math.inf))  # type: ignore[arg-type]
    rounds_each_step = dtypes.is_half(dtype) and reduction in ("add", "mul")
    if opset() < since or rounds_each_step or dtype == dtypes.STRING:
        return _scatter_in_rounds(rows, ids, updates, _combine(combiner))
    if dtypes.is_float(dtype) and reduction in ("min", "max"):
        return _extreme_rows(rows, ids, updates, str(combiner), is_sorted)
    if reduction == "add" and (is_sorted or suits_layers(updates)):
        return reduce_in_layers(rows, ids, updates, reduction)
    return reduce_elements(rows, ids, updates, reduction)


def _with_spare_row(rows: Value) -> Value:
    count, *others = (size_along(rows, axis) for axis in range(rows.rank))
    if (fill := made_by(rows, ops.broadcast)) and fill.inputs[0].shape == ():
        return ops.fill([count + 1, *others], fill.inputs[0])
    return ops.concat(ops.zeros([1, *others], rows.dtype), rows, axis=0)


def _row_ids(indices: Value, bounds: list[Value | int], vectors: bool, out_of_range: str) -> Value:
    """A vector of row numbers, with -1 for what is to be dropped. One that is an error is out of range."""
    if vectors and len(bounds) != 1:
        if not bounds:
            return ops.zeros([ops.total(ops.sizes(indices)[:-1])], dtypes.INT64)
        tuples = ops.reshape(ops.as_index(indices), [-1, len(bounds)])
        if out_of_range == "error":
            return row_numbers(checked_tuples(tuples, bounds), bounds)
        bad = ops.as_index(-1 if out_of_range == "drop" else ops.total(bounds))
        if out_of_range == "drop_negative":
            bad = ops.where(ops.reduce(tuples < ops.vector(bounds), reduction="all", axes=(1,)), -1, bad)
        return ops.where(tuples_in_range(tuples, bounds), row_numbers(tuples, bounds), bad)
    ids = indices if indices.rank == 1 else ops.reshape(indices, [-1])
    if out_of_range == "error":
        return ids
    ids = ops.apply("maximum", ops.as_index(ids), -1)
    return ops.where(ids < bounds[0], ids, -1) if out_of_range == "drop" else ids


def _depth(target: Value, tuples: Value, updates: Value) -> int:
    """Where the length of the tuples is not declared, the ranks give it, unless a scalar is broadcast."""
    if tuples.dims[-1] is not None or updates.rank == 0:
        return tuple_length(tuples)
    depth = target.rank + tuples.rank - 1 - updates.rank
    ops.require(ops.apply("equal", ops.dim(tuples, -1), depth), f"the index tuples must have the length {depth}")
    return depth


@converts(ops.scatter)
def scatter(
    target: Value, indices: Value, updates: Value, *, combiner: Combiner, axis: int, vectors: bool, out_of_range: str
) -> Value:
    depth = _depth(target, indices, updates) if vectors else 1
    if vectors and indices.dims[-1] is None:
        indices = ops.reshape(indices, ops.vector([*ops.sizes(indices)[:-1], depth]))
    axis %= target.rank
    sizes, batch = [size_along(target, k) for k in range(target.rank)], ops.sizes(indices)[: -1 if vectors else None]
    if 0 in batch:
        return target
    if vectors and out_of_range == "error" and not all(target.dims[:axis] + target.dims[axis + depth :]):
        is_empty, has_none = (ops.apply("equal", ops.as_index(ops.total(each)), 0) for each in (sizes, batch))
        ops.require(has_none | ~is_empty, "indices cannot point into an empty target")
    bounds, others = sizes[axis : axis + depth], sizes[:axis] + sizes[axis + depth :]
    if updates.rank == 0:
        updates = ops.broadcast(updates, ops.vector([*batch, *others]))
    else:
        updates = ops.transpose(updates, order=_to_front(updates.rank, axis, len(batch)))
    is_only_row = not vectors and not axis and target.dims[0] == 1 and indices.shape == () and scalar(indices) == 0
    if is_only_row:  # as a recurrent layer keeps its last output
        return _combine(combiner)(target, updates[None])
    order = _to_front(target.rank, axis, depth)
    target = ops.transpose(target, order=order)
    if depth and out_of_range == "error" and are_distinct(indices, vectors):
        tuples = checked_tuples(indices if vectors else indices[..., None], bounds)
        result = _scatter_distinct(target, tuples, updates, _combine(combiner))
    else:
        ids = _row_ids(indices, bounds, vectors, out_of_range)
        rows = target if depth == 1 else ops.reshape(target, ops.vector([ops.total(bounds), *others]))
        if len(batch) != 1:
            updates = ops.reshape(updates, ops.vector([ops.total(batch), *others]))
        count = ops.total(bounds)
        is_sorted = depth == len(batch) == 1 and shares_layers(indices, target.sizes[0], updates)
        if out_of_range == "error":
            rows = _scatter_rows(rows, checked(ids, count), updates, combiner, is_sorted)
        else:  # dropped updates go to a spare row
            rows = _scatter_rows(_with_spare_row(rows), checked(ids + 1, count + 1), updates, combiner, is_sorted)[1:]
        result = rows if depth == 1 else ops.reshape(rows, ops.shape(target))
    return ops.transpose(result, order=tuple(sorted(range(len(order)), key=order.__getitem__)))


def _to_front(rank: int, first: int, count: int) -> tuple[int, ...]:
    return (*range(first, first + count), *range(first), *range(first + count, rank))


@converts(ops.segment_reduce)
def segment_reduce(data: Value, ids: Value, count: Value | None = None, *, reduction: str) -> Value:
    ids = ops.as_index(ids)
    ops.require(ids[:-1] <= ids[1:], "segment ids must be sorted")
    if count is None:
        count = native_reduce(ops.concat(ops.vector([-1]), ids[-1:], axis=0), "max", (0,)) + 1
    combiner = {"prod": "mul", "min": "minimum", "max": "maximum"}.get(reduction, "add")
    start = 0 if reduction == "mean" else identity(reduction, data.dtype)
    totals = ops.scatter(ops.fill([count, *ops.sizes(data)[1:]], start, data.dtype), ids, data, combiner=combiner)
    if reduction in ("sum", "prod"):
        return totals
    sizes = ops.along_rows(ops.scatter(ops.zeros([count], dtypes.INT64), ids, ops.as_index(1)), data)
    if reduction != "mean":
        return ops.where(sizes > 0, totals, 0)
    wide = dtypes.FLOAT32 if dtypes.is_half(data.dtype) else dtypes.INT64 if data.dtype.itemsize < 4 else data.dtype
    return ops.cast(
        ops.cast(totals, dtype=wide) / ops.cast(ops.apply("maximum", sizes, 1), dtype=wide), dtype=data.dtype
    )
