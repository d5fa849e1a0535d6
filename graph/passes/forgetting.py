"""Takes the memos out of a graph, for where there is no state to keep them in."""

from collections.abc import Sequence

from tfthaw.graph.builder import constant
from tfthaw.graph.ir import Graph, Node, Value
from tfthaw.graph.ops.stateful.memos import memo_forget, memo_holds, memo_keep
from tfthaw.graph.rewriter import Rewriter


class _Forgetter(Rewriter):
    def rewrite(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if node.op in (memo_keep, memo_forget):
            return ()
        return [constant(False)] if node.op is memo_holds else self.copy(node, inputs)


def without_memos(graph: Graph) -> Graph:
    return _Forgetter().apply(graph) if any(node.op in (memo_holds, memo_forget) for node in graph.walk()) else graph
