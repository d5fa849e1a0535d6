"""Flat values that belong to rows, in order."""

from tfthaw.exporter.converters.indexed.gathers import take
from tfthaw.exporter.converters.numeric.native import native_reduce
from tfthaw.graph import ops
from tfthaw.graph.ir import Value
from tfthaw.graph.ops.shaping import Size
from tfthaw.kernels.dtypes import INT64


def count_by_row(rows: Value, row_count: Size) -> tuple[Value, Value, Value]:
    """From the sorted row of each value: how many each row has, where it starts, and the most that any has."""
    counts = ops.scatter(ops.zeros([row_count], INT64), rows, ops.as_index(1))
    longest = native_reduce(ops.vector([0, counts]), "max", (0,))
    return counts, ops.scan(counts, reduction="sum", axis=0, exclusive=True), longest


def columns_of(rows: Value, starts: Value) -> Value:
    return ops.iota(ops.dim(rows, 0)) - ops.gather(starts, rows)


def splits_of(counts: Value) -> Value:
    """Where each row starts, and where the last ends."""
    return ops.scan(ops.vector([0, ops.as_index(counts)]), reduction="sum", axis=0)


def spread(counts: Value) -> tuple[Value, Value]:
    """For rows of these lengths: the row of each value, and its column."""
    splits = splits_of(counts)
    passed = ops.scatter(ops.zeros([splits[-1] + 1], INT64), splits[1:], ops.as_index(1))
    rows = ops.scan(passed, reduction="sum", axis=0)[:-1]
    return rows, ops.iota(ops.dim(rows, 0)) - take(splits, rows)


def lengths_of(splits: Value, count: Size) -> Value:
    """Of the rows into which a graph's own splits divide so many values."""
    splits = ops.as_index(splits)
    lengths = splits[1:] - splits[:-1]
    ops.require(ops.apply("equal", splits[0], 0) & ops.apply("equal", splits[-1], count), "the splits must cover all")
    ops.require(lengths >= 0, "the splits must rise")
    return lengths


def kept(wanted: Value, *vectors: Value) -> list[Value]:
    places = ops.nonzero(wanted)[:, 0]
    return [take(each, places) for each in vectors]
