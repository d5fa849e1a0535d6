"""Drops the texts that a graph makes only for its assertions. A file shows no message, and ONNX cannot format one."""

from collections.abc import Sequence

from tfthaw.graph.ir import Graph, Node, Value
from tfthaw.graph.ops.control import assert_
from tfthaw.graph.rewriter import Rewriter
from tfthaw.kernels.dtypes import STRING


def _makes_text(node: Node) -> bool:
    return node.op is assert_ and any(detail.dtype == STRING and detail.const is None for detail in node.inputs[1:])


class _Silencer(Rewriter):
    def rewrite(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        return self.copy(node, inputs[:1] if node.op is assert_ else inputs)


def drop_messages(graph: Graph) -> Graph:
    return _Silencer().apply(graph) if any(map(_makes_text, graph.walk())) else graph
