"""Selects the k-th largest element where a graph sorts the k largest and keeps only the last, as for a median."""

import math
from collections.abc import Sequence

from tfthaw.errors import ShapeError
from tfthaw.graph import guards, ops
from tfthaw.graph.builder import core_op
from tfthaw.graph.checks import integer_in
from tfthaw.graph.ir import Graph, Node, Value
from tfthaw.graph.matching import made_by
from tfthaw.graph.ops.layout import END
from tfthaw.graph.rewriter import Rewriter
from tfthaw.graph.types import TensorType, Type
from tfthaw.kernels.cpu.indexed import searching

FEW = 16  # so many of the largest are sooner found in one pass, unless the rows are short


@core_op(searching.kth_largest, sizes=(1,), symbolic=True)
def kth_largest(x: Value, k: Value) -> Type:
    """`top_k(x, k)[0][..., -1:]`"""
    count = integer_in(k)
    if not guards.require_at_most(count, x.sizes[-1]):
        raise ShapeError(f"the last axis of {x.type} must have at least k = {count} elements")
    return TensorType(x.dtype, (*x.sizes[:-1], None if count is None else guards.smaller(count, 1)))


def _sorting_behind(node: Node) -> Node | None:
    """The top_k of whose values this node takes the last."""
    sorting = made_by(node.inputs[0], ops.top_k) if node.op is ops.slice_ else None
    if sorting is None or node.inputs[0] is not sorting.outputs[0]:
        return None
    (largest, starts, stops), count = node.inputs, sorting.outputs[0].dims[-1]
    if node.attrs != {"axes": (largest.rank - 1,), "steps": (1,)} or starts.const is None or stops.const is None:
        return None
    pays = count is None or count > FEW or (sorting.inputs[0].dims[-1] or math.inf) <= searching.SHORT_ROW
    return sorting if (starts.item(), stops.item()) == (-1, END) and pays else None


class _Selector(Rewriter):
    def __init__(self, slices: dict[Node, Node]) -> None:
        super().__init__()
        self.slices, self.sortings = slices, set(slices.values())

    def rewrite(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if node in self.sortings:
            return [kth_largest(*inputs)] * 2  # nothing uses the second
        return inputs[:1] if node in self.slices else self.copy(node, inputs)


def select_without_sorting(graph: Graph) -> Graph:
    found = {node: sorting for node in graph.walk() if (sorting := _sorting_behind(node))}
    uses = graph.use_counts() if found else {}
    slices = {node: sorting for node, sorting in found.items() if sum(uses.get(x, 0) for x in sorting.outputs) == 1}
    return _Selector(slices).apply(graph) if slices else graph
