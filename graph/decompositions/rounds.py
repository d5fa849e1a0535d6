"""The rounds of repeated indices as sorts and scatters, for where the op has no kernel."""

from tfthaw.graph import ops
from tfthaw.graph.ir import Value
from tfthaw.kernels.dtypes import INT64


def _stable_order(keys: Value) -> Value:
    return ops.top_k(-keys, ops.as_value(ops.dim(keys, 0)), index_dtype=INT64)[1]


def rounds_by_sorting(indices: Value) -> tuple[Value, Value]:
    _, places, counts = ops.unique(indices)
    by_index, starts = _stable_order(places), ops.scan(counts, reduction="sum", axis=0, exclusive=True)
    turns = ops.iota(ops.dim(indices, 0)) - ops.gather(starts, ops.gather(places, by_index))
    most = ops.reduce(ops.vector([0, counts]), reduction="max", axes=(0,))
    sizes = ops.scatter(ops.zeros([most + 1], INT64), turns + 1, ops.as_index(1))
    return ops.gather(by_index, _stable_order(turns)), ops.scan(sizes, reduction="sum", axis=0)
