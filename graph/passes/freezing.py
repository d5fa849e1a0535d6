"""Turns the variables that a graph only reads into constants."""

from collections.abc import Callable, Sequence

from tfthaw.graph.builder import constant
from tfthaw.graph.ir import Effect, Graph, Node, Value
from tfthaw.graph.ops.stateful import memos, shared_lists, state
from tfthaw.graph.rewriter import Rewriter
from tfthaw.graph.types import HandleType, Resource
from tfthaw.kernels.dtypes import Array


def written_resources(graph: Graph) -> set[Resource | None]:
    """The resources that a graph may change. None stands for one that only a run can name."""
    return {
        value.resource
        for node in graph.walk()
        if node.effect is Effect.WRITE and not node.regions
        for value in node.inputs
        if isinstance(value.type, HandleType) and value.type not in (shared_lists.HANDLE, memos.HANDLE)
    }


class _Freezer(Rewriter):
    def __init__(self, written: set[Resource | None], value_of: Callable[[Resource], Array | None]) -> None:
        super().__init__()
        self.written = written
        self.value_of = value_of
        self.constants: dict[Resource, Value | None] = {}

    def rewrite(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        resource = inputs[0].resource if node.op in (state.read, state.is_initialised) else None
        if resource is None or resource in self.written:
            return self.copy(node, inputs)
        if resource not in self.constants:
            array = self.value_of(resource)
            self.constants[resource] = None if array is None else constant(array)
        value = self.constants[resource]
        if value is None:
            return self.copy(node, inputs)
        return [value if node.op is state.read else constant(True)]


def freeze_variables(graph: Graph, value_of: Callable[[Resource], Array | None]) -> Graph:
    """`value_of` gives a variable's value, or None to leave it a variable."""
    written = written_resources(graph)
    if None in written or not any(node.op is state.read for node in graph.walk()):
        return graph
    return _Freezer(written, value_of).apply(graph)
