"""Lists. The gradient of a list is a list of the same length, in which an element that is not set is zero."""

from collections.abc import Sequence
from typing import Any

from tfthaw.graph import ops
from tfthaw.graph.decompositions.resampling import spread
from tfthaw.graph.gradients.arithmetic import zeros_like
from tfthaw.graph.gradients.table import MISSING, Contributions, rule
from tfthaw.graph.ir import Value
from tfthaw.graph.ops import lists
from tfthaw.kernels import dtypes
from tfthaw.kernels.dtypes import DType


def _elements(g: Value, indices: Value, like: Value) -> Value:
    return lists.list_get(g, indices, ops.shape(like)[indices.rank :], dtype=like.dtype)


@rule(lists.list_get)
def list_get(g: Value, y: Value, source: Value, indices: Value, hint: Value, *, dtype: DType) -> Contributions:
    if dtype == dtypes.VARIANT:
        return [MISSING]
    if indices.rank:
        indices, places, _ = ops.unique(indices)
        g = spread(g, places, 0, ops.dim(indices, 0))

    def add_to(total: Value | None) -> Value:
        """Adding whole lists would make a loop over the elements quadratic."""
        if total is None:
            return lists.list_set(zeros_like(source), indices, g)
        return lists.list_set(total, indices, _elements(total, indices, g) + g)

    return [add_to]


@rule(lists.list_set)
def list_set(g: Value, y: Value, target: Value, indices: Value, value: Value) -> Contributions:
    if value.dtype == dtypes.VARIANT:
        return [MISSING, None, MISSING]
    return [lists.list_set(g, indices, zeros_like(value)), None, _elements(g, indices, value)]


@rule(lists.list_push)
def list_push(g: Value, y: Value, target: Value, item: Value) -> Contributions:
    if item.dtype == dtypes.VARIANT:
        return [MISSING, MISSING]
    last = lists.list_length(g) - 1
    return [lists.list_resize(g, last), _elements(g, last, item)]


@rule(lists.list_resize)
def list_resize(g: Value, y: Value, target: Value, count: Value) -> Contributions:
    return [lists.list_resize(g, lists.list_length(target))]


@rule(lists.list_extend)
def list_extend(g: Value, y: Value, target: Value, source: Value, start: Value) -> Contributions:
    length = lists.list_length(target)
    skipped = lists.list_resize(lists.list_resize(g, ops.constant(0)), start)
    return [lists.list_resize(g, length), lists.list_extend(skipped, g, length)]


@rule(lists.list_unstack)
def list_unstack(g: Value, y: Value, tensor: Value, element_shape: Value) -> Contributions:
    return [lists.list_stack(g, ops.shape(tensor)[1:], dtype=tensor.dtype)]


@rule(lists.list_stack)
def list_stack(g: Value, y: Value, source: Value, hint: Value, **_: Any) -> Contributions:
    return [lists.list_unstack(g, ops.constant(-1))]


@rule(lists.list_split)
def list_split(g: Value, y: Value, tensor: Value, lengths: Value, element_shape: Value, **_: Any) -> Contributions:
    # Every element is set first, since the heights of the others say nothing about that of one which is not.
    whole = lists.list_add(g, lists.list_split(zeros_like(tensor), lengths, ops.constant(-1)))
    return [lists.list_concat(whole, ops.vector([-1, ops.shape(tensor)[1:]]), lengths, dtype=tensor.dtype)[0]]


@rule(lists.list_concat)
def list_concat(gs: Sequence[Value], ys: Sequence[Value], *operands: Value, **_: Any) -> Contributions:
    return [lists.list_split(gs[0], ys[1], ops.constant(-1))]


@rule(lists.list_add)
def list_add(g: Value, y: Value, first: Value, second: Value) -> Contributions:
    return [g, g]
