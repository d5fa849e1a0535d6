"""Gathers, and scatters with the gather and the scaling that make their updates."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

from tfthaw.executor.binders.views import view_of
from tfthaw.executor.binding import Bound, Surroundings, binds
from tfthaw.graph import ops
from tfthaw.graph.ir import Node, Value
from tfthaw.graph.matching import RESHAPING_OPS, either_way, made_by, uniform
from tfthaw.kernels.cpu.gather import bind_gather, bind_gather_nd
from tfthaw.kernels.cpu.scatter import Source, bind_scatter


def _element(value: Value, around: Surroundings) -> Value | None:
    """One element that stands for the whole value."""
    if (element := uniform(value)) is not None:
        return ops.constant(element)
    source, _ = view_of(value, around)
    return source if source.size == 1 else None


def _unreshaped(value: Value, around: Surroundings) -> Value:
    while around.is_sole_use(value) and value.node and value.node.op.name in RESHAPING_OPS:
        value = value.node.inputs[0]
    return value


def _gathered(updates: Value, count: int, around: Surroundings) -> tuple[Source, list[Value]] | None:
    updates = _unreshaped(updates, around)
    node = made_by(updates, "gather") if around.is_sole_use(updates) else None
    if node is None or node.attrs["axis"] or node.inputs[1].size != count:
        return None
    table, rows = node.inputs
    source = Source("gathered", table_rows=table.static_shape[0], index_dtype=rows.dtype, gather_node=node.origin)
    return source, [table, rows]


def _sources(updates: Value, count: int, around: Surroundings) -> Iterator[tuple[Source, list[Value]]]:
    """The ways to give a kernel `count` rows of updates, from the one that leaves least to be made before it."""
    if element := _element(updates, around):
        yield Source("scalar"), [element]
    product = _unreshaped(updates, around)
    for rows, factors in either_way(product, "mul") if around.is_sole_use(product) else ():
        if rows.shape == product.shape and factors.size == count and _is_column(factors, product):
            source, operands = _gathered(rows, count, around) or (Source(), [rows])
            yield replace(source, scaled=True), [*operands, factors]
    if gathered := _gathered(updates, count, around):
        yield gathered
    if updates.rank:
        yield Source(), [updates]


def _is_column(factors: Value, rows: Value) -> bool:
    """Whether the factors vary along the leading axes of the rows, and along no others."""
    shape = (1,) * (rows.rank - factors.rank) + factors.static_shape
    varying = max((axis + 1 for axis, size in enumerate(shape) if size != 1), default=0)
    return shape[:varying] == rows.static_shape[:varying]


@binds("scatter")
def scatter(node: Node, around: Surroundings) -> Bound | None:
    target, indices, updates = node.inputs
    count = math.prod(indices.static_shape[:-1] if node.attrs["vectors"] else indices.static_shape)
    filler = _element(target, around) if target.size != 1 else None
    for source, operands in _sources(updates, count, around):
        shapes = target.static_shape, indices.static_shape
        start: Literal["copy", "fill"] = "fill" if filler else "copy"
        if kernel := bind_scatter(target.dtype, indices.dtype, *shapes, start=start, source=source, **node.attrs):
            return Bound(kernel, [filler or target, indices, *operands])
    return None


@binds("gather", "gather_nd")
def gather(node: Node, around: Surroundings) -> Bound | None:
    params, indices = node.inputs
    bind = bind_gather if node.op.name == "gather" else bind_gather_nd
    kernel = bind(params.dtype, indices.dtype, params.static_shape, indices.static_shape, **node.attrs)
    return None if kernel is None else Bound(kernel, node.inputs)
