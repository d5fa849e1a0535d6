"""Ops whose axes, steps or ranks only a run can tell, as ops that take sizes as operands.

An executor does better to wait, and to build the plain op once it knows. So a lowering takes these forms only inside
`general_forms`, which is for an exporter: it has no run to wait for.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar

from tfthaw.contexts import setting
from tfthaw.graph import ops
from tfthaw.graph.ir import Value
from tfthaw.graph.matching import made_by
from tfthaw.graph.ops.reductions import Reduction
from tfthaw.graph.ops.shaping import Size
from tfthaw.kernels import dtypes

_wanted: ContextVar[bool] = ContextVar("general forms", default=False)


def general_forms() -> AbstractContextManager[None]:
    return setting(_wanted, True)


def are_wanted() -> bool:
    return _wanted.get()


def are_needed_for(operand: Value) -> bool:
    return operand.const is None and are_wanted()


def _normalised(axes: Value, rank: Size) -> Value:
    axes, rank = ops.as_index(ops.reshape(axes, [-1])), ops.as_index(rank)
    ops.require((axes >= -rank) & (axes < rank), "an axis is out of range:", axes)
    return ops.where(axes < 0, axes + rank, axes)


def _chosen(axes: Value, rank: Size) -> Value:
    """For each axis, whether it is among `axes`."""
    source = axes
    while node := made_by(source, ops.cast, ops.squeeze, ops.ensure_shape):
        source = node.inputs[0]
    if (found := made_by(source, ops.nonzero)) and found.inputs[0].shape == (rank,):  # as a gradient finds them
        return ops.cast(found.inputs[0], dtype=dtypes.BOOL)
    matches = ops.apply("equal", ops.iota(rank)[:, None], _normalised(axes, rank))
    return ops.reduce(matches, reduction="any", axes=(1,))


def _without(x: Value, dropped: Value) -> Value:
    return ops.reshape(x, ops.gather(ops.shape(x), ops.nonzero(~dropped)[:, 0]))


def reduce(x: Value, axes: Value, reduction: Reduction, keep_dims: bool) -> Value:
    """Each axis is split in two, of which one has the size 1, and the second is reduced."""
    if not x.rank:
        return x
    chosen, sizes = _chosen(axes, x.rank), ops.shape(x)
    pairs = ops.stack([ops.where(chosen, 1, sizes), ops.where(chosen, sizes, 1)], 1)
    split = ops.reshape(x, ops.reshape(pairs, [2 * x.rank]))
    result = ops.reduce(split, reduction=reduction, axes=tuple(range(1, 2 * x.rank, 2)))
    if keep_dims:
        return result
    return ops.with_rank(_without(result, chosen), x.rank - 1) if axes.size == 1 else _without(result, chosen)


def squeeze(x: Value, axes: Sequence[int]) -> Value:
    """Without `axes`, all those of size 1."""
    sizes = ops.shape(x)
    return _without(x, _chosen(ops.vector(axes), ops.dim(sizes, 0)) if axes else ops.apply("equal", sizes, 1))


def unsqueeze(x: Value, axis: Value) -> Value:
    sizes = ops.shape(x)
    place = ops.reshape(_normalised(axis, ops.dim(sizes, 0) + 1), [])
    result = ops.reshape(x, ops.vector([sizes[:place], 1, sizes[place:]]))
    return result if x.shape is None else ops.with_rank(result, x.rank + 1)


def slice_along(x: Value, axis: int, start: Value | None, stop: Value | None, step: Value) -> Value:
    """Python's slicing."""
    size, step = ops.as_index(ops.dim(x, axis)), ops.as_index(step)
    ops.require(ops.apply("not_equal", step, 0), "the step of a slice cannot be zero")
    lowest, highest = ops.where(step < 0, ops.as_index(-1), 0), ops.where(step < 0, size - 1, size)

    def clamped(bound: Value) -> Value:
        bound = ops.as_index(bound)
        return ops.apply("minimum", ops.apply("maximum", ops.where(bound < 0, bound + size, bound), lowest), highest)

    first = ops.where(step < 0, highest, lowest) if start is None else clamped(start)
    last = ops.where(step < 0, lowest, highest) if stop is None else clamped(stop)
    count = ops.apply("maximum", -((first - last) // ops.where(ops.apply("equal", step, 0), 1, step)), 0)
    return ops.gather(x, first + ops.iota(count) * step, axis=axis)


def on_rows(build: Callable[[Value], Value], x: Value, leading: int = 1) -> Value:
    """For a function that gives rows like those of `x`, whose axes after the leading ones it sees as one."""
    sizes = ops.shape(x)
    width = ops.reduce(sizes[leading:], reduction="prod", axes=(0,))
    result = build(ops.reshape(x, ops.vector([*(sizes[axis] for axis in range(leading)), width])))
    return ops.reshape(result, ops.vector([ops.dim(result, 0), sizes[leading:]]))
