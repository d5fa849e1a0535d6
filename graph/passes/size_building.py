"""Turns a symbolic size back into the nodes that compute it."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from tfthaw.graph import guards, ops, sizes
from tfthaw.graph.ir import Graph, Value
from tfthaw.graph.size_folding import follows_from_shapes
from tfthaw.graph.sizes import Expression, Symbol
from tfthaw.graph.types import Sizes


def _broadcast(a: Any, b: Any) -> Value:
    return ops.where(ops.apply("equal", ops.as_index(a), 1), ops.as_index(b), a)


_FUNCTIONS: dict[sizes.Kind, Any] = {
    "divide": lambda a, b: a // (b if isinstance(b, int) else ops.apply("maximum", b, 1)),
    "minimum": partial(ops.apply, "minimum"),
    "maximum": partial(ops.apply, "maximum"),
    "broadcast": _broadcast,
    "multiply": partial(ops.apply, "mul"),
}


def lasting_sizes(found: Sequence[sizes.Size | None]) -> Sizes:
    """Only the sizes that are the same all through a run."""
    assumptions = guards.current()
    resolved = (None if size is None else guards.resolved(size) for size in found)
    return tuple(
        size if not isinstance(size, sizes.Expression) or (assumptions and assumptions.is_early(size)) else None
        for size in resolved
    )


def is_lasting(value: Value) -> bool:
    """Whether it is a constant, or holds only such sizes."""
    return value.const is not None or (follows_from_shapes(value) and None not in lasting_sizes(value.held_sizes))


class SizeBuilder:
    """For sizes of an old graph, in a new one that has these copies of its values."""

    def __init__(self, graph: Graph, copies: Mapping[Value, Value]) -> None:
        self.copies = copies
        self.axes: dict[Symbol, tuple[Value, int]] = {}
        self.elements: dict[Symbol, tuple[Value, int]] = {}
        self._find(graph)

    def _find(self, graph: Graph) -> None:
        """A symbol first appears where it is defined."""
        for node in (None, *graph.nodes):
            for region in node.regions if node else ():
                self._find(region)
            for value in node.outputs if node else graph.inputs:
                known = (
                    (self.axes, value.type.sizes or ()),
                    (self.elements, value.held_sizes),
                )
                for sources, found in known:
                    for position, size in enumerate(found):
                        if (
                            isinstance(size, Expression)
                            and size.symbol
                            and size.is_loaded == (sources is self.elements)
                        ):
                            sources.setdefault(size.symbol, (value, position))

    def _leaf(self, symbol: Symbol) -> Value:
        value, position = (self.elements if symbol.is_loaded else self.axes)[symbol]
        if symbol.is_loaded:
            return ops.as_index(ops.reshape(self.copies[value], [-1])[position])
        return ops.as_index(ops.dim(self.copies[value], position))

    def __call__(self, size: sizes.Size) -> int | Value:
        return sizes.interpret(size, self._leaf, _FUNCTIONS)

    def rebuild(self, value: Value) -> Value:
        """A value that `is_lasting`, wherever it was made."""
        if value.const is not None:
            return value
        vector = ops.vector([self(size) for size in lasting_sizes(value.held_sizes) if size is not None])
        return ops.cast(ops.reshape(vector, value.static_shape), dtype=value.dtype)
