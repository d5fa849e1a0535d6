"""Asks for gradients with a node among TensorFlow's, so that they are pruned, fed, fetched and exported like the rest.

The node's inputs are the ys and then the xs; its attribute `count` is the number of ys. It has an output for each x.
"""

from collections import UserDict
from collections.abc import Iterable, Mapping

from tfthaw.errors import InputError, UnsupportedError
from tfthaw.graph.gradients import markers
from tfthaw.graph.ir import Value
from tfthaw.graph.types import HandleType, TensorType
from tfthaw.importer.source import SourceNode, TensorName

GRADIENTS_OP = "tfthaw.Gradients"


def xs_of(nodes: Iterable[SourceNode]) -> set[TensorName]:
    return {x for node in nodes if node.op == GRADIENTS_OP for x in node.inputs[node.attrs["count"] :]}


class WatchingScope(UserDict[TensorName, Value]):
    """The values of a graph's tensors. Each x gets one of its own as it is stored, which is never folded."""

    def __init__(self, values: Mapping[TensorName, Value], nodes: Mapping[str, SourceNode]) -> None:
        self.nodes = nodes
        self.xs = xs_of(nodes.values())
        self.watched: dict[TensorName, Value] = {}
        super().__init__(values)

    def __setitem__(self, name: TensorName, value: Value) -> None:
        if name in self.xs:
            if isinstance(value.type, TensorType):
                value = self.watched[name] = markers.watch(value)
            elif isinstance(value.type, HandleType) and value.type.kind == "variable":
                self.watched[name] = markers.watch_variable(value, from_start=not self.nodes[name.node].inputs)
            else:
                raise InputError(f"{name} is a {value.type}, which has no gradient")
        self.data[name] = value


def lower_gradients(node: SourceNode, ys: list[Value], scope: Mapping[TensorName, Value]) -> tuple[Value, ...]:
    if not isinstance(scope, WatchingScope):
        raise UnsupportedError("the ys and xs of gradients cannot be inside a branch or a loop")
    return markers.gradients(*ys, *(scope.watched[x] for x in node.inputs[len(ys) :]), count=len(ys))
