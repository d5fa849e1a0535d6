"""Removes what only tfthaw's own executor can do, where a model is of use without it."""

from collections.abc import Sequence

from tfthaw.graph import ops
from tfthaw.graph.ir import Graph, Node, Value
from tfthaw.graph.ops.equality import compare_any_shapes
from tfthaw.graph.ops.stateful.printing import print_
from tfthaw.graph.ops.values import ensure_like
from tfthaw.graph.passes.forgetting import without_memos
from tfthaw.graph.rewriter import Rewriter


class _Portable(Rewriter):
    def rewrite(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if node.op is compare_any_shapes and self.copy(node, inputs)[0].const is None:
            return [ops.compare(*inputs, **node.attrs)]
        if node.op is ensure_like:
            return inputs[:1]
        return () if node.op is print_ else self.copy(node, inputs)


def make_portable(graph: Graph) -> Graph:
    """Nothing is printed, and tensors that are compared must broadcast: ONNX needs the rank of the result."""
    graph = without_memos(graph)
    while any(node.op in (compare_any_shapes, ensure_like, print_) for node in graph.walk()):
        graph = _Portable().apply(graph)  # a deferred node may bring more
    return graph
