"""The ops on sparse indices, as simpler core ops."""

from tfthaw.exporter.converters.indexed.gathers import native_unique
from tfthaw.exporter.converters.indexed.groups import kept
from tfthaw.exporter.converters.numeric.native import native_top_k
from tfthaw.exporter.registry import converts
from tfthaw.graph import ops
from tfthaw.graph.ir import Value
from tfthaw.graph.ops import sparse
from tfthaw.kernels.dtypes import BOOL, INT64
from tfthaw.kernels.host.composite.sparse import count


def _strides(shape: Value) -> Value:
    """Each is the product of the later sizes. ONNX has no running product."""
    axes = ops.iota(ops.dim(shape, 0))
    return ops.reduce(ops.where(axes[:, None] < axes, shape, 1), reduction="prod", axes=(1,))


@converts(sparse.sparse_reshape)
def sparse_reshape(indices: Value, shape: Value, wanted: Value) -> tuple[Value, Value]:
    indices, shape, wanted = ops.with_rank(indices, 2), ops.with_rank(shape, 1), ops.with_rank(wanted, 1)
    total, rest = (ops.reduce(sizes, reduction="prod", axes=(0,)) for sizes in (shape, abs(wanted)))
    wanted = ops.where(wanted < 0, total // ops.apply("maximum", rest, 1), wanted)
    positions = ops.reduce(indices * _strides(shape), reduction="sum", axes=(1,), keep_dims=True)
    divisors = ops.apply("maximum", wanted, 1)
    return positions // _strides(divisors) % divisors, wanted


@converts(sparse.sparse_fill_rows)
def sparse_fill_rows(indices: Value, row_count: Value) -> tuple[Value, Value, Value]:
    indices = ops.with_rank(indices, 2)
    empty = ops.scatter(ops.fill([row_count], True, BOOL), indices[:, 0], ops.constant(False), combiner="replace")
    rows = ops.nonzero(empty)
    columns = ops.zeros([ops.dim(rows, 0), ops.dim(indices, 1) - 1], INT64)
    filled = ops.concat(indices, ops.concat(rows, columns, axis=1), axis=0)
    order = ops.top_k(-filled[:, 0], ops.as_value(ops.dim(filled, 0)), index_dtype=INT64)[1]
    return ops.gather(filled, order), ops.apply("minimum", order, ops.dim(indices, 0)), empty


@converts(sparse.sparse_is_ordered)
def sparse_is_ordered(indices: Value) -> Value:
    indices = ops.as_index(ops.with_rank(indices, 2))
    weighted = ops.apply("sign", indices[1:] - indices[:-1]) * _strides(ops.fill([ops.dim(indices, 1)], 2, INT64))
    return ops.reduce(ops.reduce(weighted, reduction="sum", axes=(1,)) > 0, reduction="all", axes=(0,))


@converts(count)
def count_values(
    rows: Value, values: Value, weights: Value, outer: Value, *, least: int, most: int, binary: bool
) -> list[Value]:
    ops.require(values >= 0, "the values to count must not be negative")
    rows, values, total = ops.as_index(rows), ops.as_index(values), ops.dim(values, 0)
    weights, given = ops.reshape(weights, [-1]), ops.as_index(ops.total(ops.sizes(weights)))
    ops.require(ops.apply("equal", given, total) | (given < 1), "there must be a weight for each value, or none")
    weights = ops.concat(weights, ops.fill([total], 1, weights.dtype), axis=0)[:total]
    if most >= 0:
        rows, values, weights = kept(values < most, rows, values, weights)
        width = ops.as_index(most)
    else:
        width = native_top_k(ops.vector([max(least, 1), values + 1]), 1, largest=True)[0][0]
    # Values may be as large as hashes, so a key is made from a value's place among the distinct ones.
    ranks = native_unique(values, in_order_of_appearance=False)[2]
    keys, firsts, places, _ = native_unique(rows * ops.dim(outer, 0) * total + ranks, in_order_of_appearance=False)
    totals = ops.fill(ops.shape(keys), int(binary), weights.dtype)
    indices = ops.gather(ops.stack([rows, values], 1), firsts)[:, 1 - ops.dim(outer, 0) :]
    return [indices, totals if binary else ops.scatter(totals, places, weights), ops.vector([outer, width])]
