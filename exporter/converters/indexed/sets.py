"""Operations on the sets along the last axis of two dense tensors, and the sizes of sparse sets."""

from collections.abc import Callable

from tfthaw.errors import UnsupportedError
from tfthaw.exporter.converters.indexed.gathers import native_unique, take
from tfthaw.exporter.converters.indexed.groups import columns_of, count_by_row
from tfthaw.exporter.converters.numeric.native import native_top_k
from tfthaw.exporter.converters.numeric.pairwise import with_first
from tfthaw.exporter.registry import converts
from tfthaw.graph import ops
from tfthaw.graph.ir import Value
from tfthaw.kernels import dtypes
from tfthaw.kernels.host.composite import sets

# From whether a member is in the first set, and whether it is in the second.
_OPERATIONS: dict[str, Callable[[Value, Value], Value]] = {
    "a-b": lambda a, b: a & ~b,
    "b-a": lambda a, b: b & ~a,
    "intersection": lambda a, b: a & b,
    "union": lambda a, b: a | b,
}


def _sorted_together(first: Value, second: Value) -> tuple[Value, Value]:
    """The members of both, and which came from the first. Of equal members, those go first."""
    both = ops.concat(first, second, axis=-1)
    members, places = native_top_k(both, ops.dim(both, -1), largest=False)
    return members, places < ops.dim(first, -1)


@converts(sets.combine)
def set_operation(*parts: Value, first_parts: int, operation: str, validate: bool) -> list[Value]:
    if len(parts) != 2 or not dtypes.is_integer(parts[0].dtype) or operation.lower() not in _OPERATIONS:
        raise UnsupportedError("only operations on dense sets of integers are converted")
    a, b = parts
    (members, in_a), (_, in_b) = _sorted_together(a, b), _sorted_together(b, a)
    groups, width = ops.sizes(members)[:-1], ops.dim(members, -1)
    is_new = ops.apply("not_equal", members, with_first(members, a.rank - 1, 0)[..., :-1]) | (ops.iota(width) < 1)
    places = ops.nonzero(is_new & _OPERATIONS[operation.lower()](in_a, in_b))
    rows = ops.gather_nd(ops.reshape(ops.iota(ops.total(groups)), ops.vector(groups)), places[:, :-1])
    _, starts, longest = count_by_row(rows, ops.total(groups))
    indices = ops.concat(places[:, :-1], columns_of(rows, starts)[:, None], axis=1)
    return [indices, ops.gather_nd(members, places), ops.vector([*groups, longest])]


@converts(sets.sizes)
def set_sizes(indices: Value, values: Value, shape: Value, *, validate: bool) -> list[Value]:
    """Each axis in turn is joined to a key, which is numbered anew so that it stays small. Each member counts one."""
    keys = native_unique(values, in_order_of_appearance=False)[2]
    firsts = ops.iota(ops.dim(values, 0))
    for axis in range(shape.static_shape[0] - 1):
        _, firsts, keys, _ = native_unique(indices[:, axis] * ops.dim(values, 0) + keys, in_order_of_appearance=False)
    return [take(indices[:, :-1], firsts), ops.fill([ops.dim(firsts, 0)], 1, dtypes.INT32)]
